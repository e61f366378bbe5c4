"""Measures softrnic and TCP in turns on the same path, and prints the ratios."""
import argparse
import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable

import hosts
import programs
from hosts import Path

ISOLATED = 'SOFTRNIC_BENCH_ISOLATED'


@dataclasses.dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    ours: Callable[[Path], float]
    baseline_name: str
    baseline: Callable[[Path], float]


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    spec: str
    open_path: Callable[[], contextlib.AbstractContextManager[Path]]
    measures: list[Measure]


def latency(operation: str) -> Measure:
    return Measure(f'ib_{operation}_lat 8 B', 'us', lambda path: programs.rdma_microseconds(path, operation),
                   'qperf tcp_lat', programs.tcp_microseconds)


def bandwidth(operation: str) -> Measure:
    return Measure(f'ib_{operation}_bw 64 KiB', 'Gbit/s', lambda path: programs.rdma_gigabits(path, operation),
                   'iperf3', programs.tcp_gigabits)


def loopback() -> contextlib.AbstractContextManager[Path]:
    return contextlib.nullcontext(hosts.LOOPBACK)


BASICS = [latency('send'), bandwidth('write')]
SETTINGS = [
    Setting('host-only', 'name=roce0', loopback, BASICS + [latency('write'), latency('read'), bandwidth('read')]),
    Setting('UDP, veth', 'netdev=net0', hosts.veth, BASICS),
    Setting('DPDK af_packet, veth 9000', 'netdev=net0,link=dpdk', lambda: hosts.veth(9000), BASICS),
    Setting('iWARP, veth', 'transport=iwarp,netdev=net0', hosts.veth, BASICS),
]


@dataclasses.dataclass(frozen=True)
class Row:
    path: str
    measure: str
    unit: str
    softrnic: float
    baseline_name: str
    baseline: float
    ratio: float
    lowest_ratio: float
    highest_ratio: float

    def __str__(self) -> str:
        return (f'{self.path:<27}{self.measure:<20}{self.softrnic:>8.2f} {self.unit:<7}'
                f'{self.baseline_name:<14}{self.baseline:>7.2f}   x{self.ratio:.2f} '
                f'({self.lowest_ratio:.2f} to {self.highest_ratio:.2f})')


def measure_row(setting: Setting, measure: Measure, rounds: int) -> Row:
    ours, baselines = [], []
    with setting.open_path() as path:
        for number in range(1, rounds + 1):
            print(f'{setting.name}, {measure.name}: round {number} of {rounds}', file=sys.stderr)
            baselines.append(measure.baseline(path))
            ours.append(measure.ours(path.under_softrnic(setting.spec)))
    ratios = [figure / baseline for figure, baseline in zip(ours, baselines)]
    return Row(setting.name, measure.name, measure.unit, statistics.median(ours), measure.baseline_name,
               statistics.median(baselines), statistics.median(ratios), min(ratios), max(ratios))


def isolate() -> None:
    """Starts again in namespaces of its own, so that no traffic leaves and nothing stays behind."""
    if ISOLATED not in os.environ:
        os.environ[ISOLATED] = '1'
        user = [] if os.geteuid() == 0 else ['--map-root-user']
        os.execvp('unshare', ['unshare', '--net', '--mount', *user, *sys.orig_argv])
    hosts.output_of('mount', '-t', 'tmpfs', 'tmpfs', '/run')
    hosts.output_of('ip', 'link', 'set', 'lo', 'up')


def main() -> None:
    parser = argparse.ArgumentParser(prog='./dev.sh bench', description=__doc__)
    parser.add_argument('--rounds', type=int, default=5, choices=range(1, 100), metavar='N')
    parser.add_argument('--only', default='', metavar='TEXT', help='the rows whose path or measure has this')
    parser.add_argument('--json', action='store_true')
    options = parser.parse_args()
    chosen = [(setting, measure) for setting in SETTINGS for measure in setting.measures
              if options.only in f'{setting.name} {measure.name}']
    if not chosen:
        parser.error(f'no row has {options.only!r} in it')
    isolate()
    rows = [measure_row(setting, measure, options.rounds) for setting, measure in chosen]
    if options.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
        print(*rows, sep='\n')


if __name__ == '__main__':
    try:
        main()
    except subprocess.SubprocessError as error:
        sys.exit(f'bench: {error}')
