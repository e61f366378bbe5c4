"""One figure from one run of a stock program. Latencies are half a round trip."""
import json
import re

from hosts import Path, output_of

SECONDS = 1


def _perftest_row(path: Path, command: str) -> list[str]:
    command += ' -R -F -p 18515'
    lines = path.measure(command, f'{command} {path.address}', 18515).splitlines()
    return [line.split() for line in lines if line.strip()[:1].isdigit()][-1]


def rdma_microseconds(path: Path, operation: str) -> float:
    """The mean, as qperf gives it."""
    return float(_perftest_row(path, f'ib_{operation}_lat -s 8 -n 50000')[5])


def rdma_gigabits(path: Path, operation: str) -> float:
    return float(_perftest_row(path, f'ib_{operation}_bw -s 65536 -n 50000 -N --report_gbits')[3])


def tcp_microseconds(path: Path) -> float:
    printed = path.measure('qperf', f'qperf {path.address} -t {SECONDS} -m 8 -uu tcp_lat', 19765, False)
    return float(re.findall(r'latency\s*=\s*([\d.]+) ns', printed)[0]) / 1000


def tcp_gigabits(path: Path) -> float:
    printed = path.measure('iperf3 -s -1', f'iperf3 -c {path.address} -t {SECONDS} -J', 5201)
    return float(json.loads(printed)['end']['sum_received']['bits_per_second']) / 1e9


def connections_per_second(path: Path) -> float:
    return float(json.loads(output_of(*path.client, 'connection_rate', '10000'))['per_second'])
