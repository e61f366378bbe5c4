"""For the ThreadSanitizer build. Left out are the cases that poll memory while the NIC writes it,
which is a race by design, and those with signals, which the sanitizer holds back."""
import pytest

from test_verbs import run_cases


@pytest.mark.parametrize('cases', ['Threads.*', 'Engines.*', 'Processes.NoWakeUp*', 'Cq.*', 'Flush.*', 'Srq.*'])
def test_no_race_is_found(lab, cases):
    run_cases(lab.any_host().softrnic(), cases)
