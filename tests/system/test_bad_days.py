"""Programs and machines that do not behave."""
import signal
import time

import pytest

from couriers import HOST_ONLY, Route
from programs import rping


def assert_undisturbed(*couriers):
    for courier in couriers:
        courier.wait_for_rounds(100)
        assert 'ESTABLISHED' in courier.news()[-1][1], courier.news()


@pytest.mark.parametrize('link', ['roce', 'udp', 'tcp'])
@pytest.mark.parametrize('mischief', ['fork', 'signals', 'cancel', 'unmap', 'descriptors'])
def test_traffic_goes_on_beside(lab, link, mischief):
    route = Route(lab, link)
    server, client = route.start(mischief)
    for courier in server, client:
        courier.wait_for_rounds(10, kind=1)
    assert_undisturbed(server, client)
    route.finish(server, client)


def test_a_peer_is_stopped_for_30_seconds(lab):
    """On one host, and on TCP, the connection waits. On a wire, RoCE runs out of retries."""
    pairs = {link: Route(lab, link).start() for link in (*HOST_ONLY, 'tcp', 'udp')}
    for server, client in pairs.values():
        client.wait_for_rounds(10)
        server.job.signal(signal.SIGSTOP)
    time.sleep(30)
    for link, (server, client) in pairs.items():
        server.job.signal(signal.SIGCONT)
        if link == 'udp':
            client.wait_for_news('retry counter exceeded')
        else:
            assert_undisturbed(server, client)
        client.finish()
        server.wait_for_news('DISCONNECTED')
        server.finish()
        assert server.holds_block(client.counts()[0])


@pytest.mark.parametrize('transport', HOST_ONLY)
def test_a_full_dev_shm_and_a_read_only_home(lab, transport):
    host = lab.host()
    host.sh('''mount -t tmpfs -o size=4k tmpfs /dev/shm; head -c 4096 /dev/zero >/dev/shm/filler
               mkdir home; mount -t tmpfs -o ro tmpfs home''')
    assert host.sh('echo >/dev/shm/more', check=False).status != 0
    run = host.with_environment(HOME=lab.folder / 'home').as_ordinary_user().softrnic(f'transport={transport}')
    rping(run, run, '127.0.0.1')


def test_dpdk_needs_no_dev_shm_or_home_either(lab):
    hosts = lab.two_hosts()
    for host in hosts:
        host.sh('mount -t tmpfs -o ro tmpfs /dev/shm')
    rping(*(host.with_environment(HOME='/dev/shm').softrnic('netdev=net0,link=dpdk') for host in hosts), '10.9.0.1')


def test_a_full_runtime_folder_is_named(lab):
    host = lab.host()
    host.sh('mkdir small; mount -t tmpfs -o size=8k tmpfs small')
    result = host.with_environment(SOFTRNIC_RUNTIME_DIR='small').softrnic().run('ibv_devices', check=False)
    assert result.status == 125 and 'No space left' in result.stderr and len(result.stderr.splitlines()) == 1
    assert host.run('ls -A small').stdout == ''


def test_devices_open_and_close_while_stat_questions_them(lab):
    lab.any_host().softrnic().keep().sh("""
        for asker in 1 2; do until [ -e done ]; do softrnic stat >/dev/null; done & done
        trap 'touch done; wait' EXIT
        for round in $(seq 300); do ibv_devinfo >/dev/null; done""")
