"""Bandwidth over message size, as SVG."""
import math
import statistics

import hosts
import programs

SIZES = [4 ** power for power in range(3, 11)]
LEFT, TOP, WIDTH, HEIGHT = 60, 30, 520, 280
LOWEST, DECADES = 0.1, 4


def measure(rounds: int) -> dict[str, list[float]]:
    series: dict[str, list[float]] = {}
    with hosts.veth() as veth:
        for name, path, spec in ('loopback', hosts.LOOPBACK, 'name=roce0'), ('veth', veth, 'netdev=net0'):
            for size in SIZES:
                count = min(200_000, (1 << 30) // size)
                turns = [(programs.rdma_gigabits(path.softrnic(spec), 'write', count, f'-R -s {size}'),
                          programs.tcp_gigabits(path, f'-l {size}')) for _ in range(rounds)]
                for program, figures in zip(('ib_write_bw', 'iperf3'), zip(*turns)):
                    series.setdefault(f'{program}, {name}', []).append(statistics.median(figures))
    return series


def draw(series: dict[str, list[float]]) -> str:
    def x(index: int) -> int:
        return LEFT + WIDTH * index // (len(SIZES) - 1)

    def y(gigabits: float) -> int:
        return round(TOP + HEIGHT * (1 - math.log10(max(gigabits, LOWEST) / LOWEST) / DECADES))

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 620 350" font-family="sans-serif" font-size="13">',
             '<rect width="620" height="350" fill="white"/><text x="10" y="16">Gbit/s</text>']
    for level in (LOWEST * 10 ** decade for decade in range(DECADES + 1)):
        parts.append(f'<path d="M{LEFT} {y(level)}h{WIDTH}" stroke="#ddd"/>'
                     f'<text x="{LEFT - 8}" y="{y(level) + 4}" text-anchor="end">{level:g}</text>')
    for index, size in enumerate(SIZES):
        label = f'{size} B' if size < 1024 else f'{size // 1024} KiB'
        parts.append(f'<text x="{x(index)}" y="{TOP + HEIGHT + 22}" text-anchor="middle">{label}</text>')
    for number, (name, figures) in enumerate(series.items()):
        style = (f'fill="none" stroke-width="2" stroke="{("#0b62a4", "#c2570c")[number // 2]}" '
                 f'stroke-dasharray="{"5 4" if number % 2 else "none"}"')
        points = ' '.join(f'{x(index)},{y(figure)}' for index, figure in enumerate(figures))
        parts.append(f'<polyline points="{points}" {style}/><path d="M390 {236 + 18 * number}h30" {style}/>'
                     f'<text x="428" y="{240 + 18 * number}">{name}</text>')
    return '\n'.join([*parts, '</svg>\n'])
