"""Runs of `softrnic interop`, and the tables of their results in the docs."""
import json
import re

from lab import TIMEOUT, SOURCE, words

PORT = 7480


def run_suite(server, tester, address, options=''):
    """Returns each case's result by its name."""
    serving = server.serve(f'softrnic interop serve {address}', PORT)
    command = ['softrnic', 'interop', 'test', address, '--json', *words(options)]
    result = tester.run(command, check=False, timeout=4 * TIMEOUT)
    assert result.stdout, result.tail
    serving.wait()
    cases = {case['name']: case for case in json.loads(result.stdout)['cases']}
    assert result.status == int(any(case['verdict'] == 'fail' for case in cases.values()))
    return cases


def exceptions(cases):
    """The verdict of each case that did not pass."""
    for case in cases.values():
        if case['verdict'] != 'pass':
            print(case)
    return {name: case['verdict'] for name, case in cases.items() if case['verdict'] != 'pass'}


def documented_exceptions(heading):
    section = (SOURCE / 'docs/interop.md').read_text().split(f'### {heading}\n')[1].split('\n#')[0]
    rows = re.findall(r'^\| (`.*?) \| (fail|not supported|not run) \|', section, re.MULTILINE)
    return {name: verdict for names, verdict in rows for name in re.findall('`(.*?)`', names)}
