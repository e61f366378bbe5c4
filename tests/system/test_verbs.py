"""The verbs API, through the GoogleTest program of tests/verbs."""
import re

import pytest

from lab import SOURCE

SUITES = sorted({suite for file in SOURCE.glob('tests/verbs/*_test.cpp')
                 for suite in re.findall(r'^TEST(?:_F)?\((\w+),', file.read_text(), re.MULTILINE)})


# A process for each: librdmacm never closes its device, and some suites must fork without one.
@pytest.mark.parametrize('suite', SUITES)
def test_suite(lab, suite):
    if suite == 'EthernetPort':
        place = lab.two_hosts(mtu=1500)[0].as_ordinary_user().softrnic('netdev=net0')
    else:
        place = lab.any_host().as_ordinary_user().softrnic()
    result = place.run([lab.program('tests/verbs/verbs_test'), f'--gtest_filter={suite}.*'], patience=600)
    assert re.search(r'\] [1-9]\d* tests? from 1 test suite ran', result.stdout), result.output
