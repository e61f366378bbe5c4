#!/usr/bin/python3
"""Runs rdma-core's vendor-neutral tests, each in a process of its own.

usage: rdma_core_verdicts.py --dev DEVICE [--gid INDEX] [--unpatched] [PART_OF_TEST_NAME...]

Prints one line for each test: name, verdict and detail, separated by tabs.

The suite looks for a device's netdev in `device/net/`, which the kernel's software devices lack.
So our copy of it looks at the GID table instead, unless --unpatched is given.
"""
import argparse
import contextlib
import gzip
import importlib
import multiprocessing
import os
import pathlib
import signal
import sys
import tempfile
import unittest

SOURCE = pathlib.Path('/usr/share/doc/rdma-core/tests')
VENDORS = ('test_mlx5', 'test_efa', 'test_cuda')
TIME_LIMIT = 60


def unpack(top, is_patched):
    (top / 'tests').mkdir()
    for file in SOURCE.glob('*.py*'):
        if file.name.startswith(VENDORS):
            continue
        text = gzip.decompress(file.read_bytes()) if file.suffix == '.gz' else file.read_bytes()
        if is_patched and file.name.startswith('base.py'):
            text = text.replace(b'{}/device/net/', b'{}/ports/1/gid_attrs/ndevs/0')
            text = text.replace(b"check_output(['ls',", b"check_output(['cat',")
        (top / 'tests' / file.name.removesuffix('.gz')).write_bytes(text)
    sys.path[:0] = [str(top), str(top / 'tests')]


def flatten(suite):
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def run_in_child(test, pipe):
    os.setpgid(0, 0)
    os.dup2(2, 1)
    result = test.run(unittest.TestResult())
    for _, traceback in result.errors + result.failures:
        print(test.id(), traceback, file=sys.stderr)
    outcomes = {'error': result.errors, 'fail': result.failures, 'skip': result.skipped}
    for verdict, found in outcomes.items():
        if found:
            return pipe.send((verdict, found[0][1].strip().splitlines()[-1]))
    pipe.send(('pass', ''))


def judge(test):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.Process(target=run_in_child, args=(test, theirs))
    child.start()
    child.join(TIME_LIMIT)
    lost = 'timed out' if child.is_alive() else f'exit code {child.exitcode}'
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.join()
    return ours.recv() if ours.poll() else ('error', lost)


def main():
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument('--unpatched', action='store_true')
    options, sys.argv[1:] = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as top:
        unpack(pathlib.Path(top), not options.unpatched)
        suite = importlib.import_module('tests')
        suite.parser.parse_args()  # It takes its own options out of sys.argv.
        print('test\tverdict\tdetail', flush=True)
        for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(suite)):
            if any(part in test.id() for part in sys.argv[1:] or ['']):
                print(test.id().removeprefix('tests.'), *judge(test), sep='\t', flush=True)


if __name__ == '__main__':
    main()
