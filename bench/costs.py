"""What softrnic takes while it does nothing."""
import json
import os
import pathlib
import statistics
import subprocess
import time

import hosts


def _nanoseconds_run(namespace: str) -> int:
    """By all threads in that network namespace."""
    pids = hosts.output_of('ip', 'netns', 'pids', namespace).split()
    return sum(int(file.read_text().split()[0])
               for pid in pids for file in pathlib.Path('/proc', pid).glob('task/*/schedstat'))


def _milliseconds_from_cold() -> float:
    start = time.monotonic()
    hosts.output_of('softrnic', 'run', '--fabric', f'cold{os.urandom(4).hex()}', '--', 'ibv_devices')
    return (time.monotonic() - start) * 1000


def measure() -> dict[str, float]:
    costs = {'ms for `softrnic run -- ibv_devices`': statistics.median(_milliseconds_from_cold() for _ in range(9))}
    for name, spec in ('af_packet', 'netdev=net0,link=dpdk'), ('host-only', 'name=roce0'):
        with hosts.veth() as path, subprocess.Popen([*path.softrnic(spec).server, 'footprint'],
                                                    stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idle:
            assert idle.stdout is not None
            costs |= json.loads(idle.stdout.readline())
            before = _nanoseconds_run('one')
            time.sleep(2)
            costs[f'% of a core for 10,000 idle QPs, {name}'] = (_nanoseconds_run('one') - before) / 2e7
    return costs
