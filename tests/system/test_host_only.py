"""Stock programs on the host-only device, as an ordinary user."""
import concurrent.futures

import pytest

from programs import EXCHANGE_PORT, RPING_PORT, perftest, pingpong, rping


@pytest.fixture
def user(lab):
    """Each command is a `softrnic run` of its own."""
    return lab.any_host().as_ordinary_user().softrnic()


def test_devinfo_shows_an_active_roce_port(user):
    info = ' '.join(user.run('ibv_devinfo -v').stdout.split())
    for field in ('hca_id: roce0', 'state: PORT_ACTIVE', 'active_mtu: 4096', 'link_layer: Ethernet',
                  'GID[ 0]: ::ffff:127.0.0.1, RoCE v2'):
        assert field in info


@pytest.mark.parametrize('options', ['', '-e', '-s 1', '-s 100000 -m 256 -n 50', '-e -s 100000 -m 4096 -n 50'])
def test_rc_pingpong(user, options):
    pingpong(user, user, f'ibv_rc_pingpong -g 0 -c {options}', '127.0.0.1')


@pytest.mark.parametrize('address', ['127.0.0.1', '::1', '127.0.0.9'])
def test_rping_on_loopback(user, address):
    rping(user, user, address)


@pytest.mark.parametrize('address', ['10.9.0.1', 'fd09::1'])
def test_rping_on_another_address_of_the_host(lab, address):
    user = lab.two_hosts()[0].as_ordinary_user().softrnic().keep()
    rping(user, user, address)
    links = user.stat()['devices'][0]['links']
    assert links['ring']['tx_packets'] > 0 and links['udp']['tx_packets'] == 0


@pytest.mark.parametrize('cm', ['', '-R'])
@pytest.mark.parametrize('measure', ['bw', 'lat'])
@pytest.mark.parametrize('operation', ['send', 'write', 'read'])
def test_perftest(user, operation, measure, cm):
    perftest(user, user, f'ib_{operation}_{measure} {cm}', '127.0.0.1')


def test_both_ends_in_one_run(user):
    script = '''rping -s -C 5 -V &
                until softrnic stat --json | grep -q 7174; do sleep 0.01; done
                rping -c -a 127.0.0.1 -C 5 -V -v; wait $!'''
    assert user.sh(script).stdout.count('ping data: ') == 5


def test_eight_pairs_at_once(user):
    def run_pair(number):
        if number % 2 == 0:
            rping(user, user, '127.0.0.1', count=300, size=1000, port=RPING_PORT + number)
        else:
            pingpong(user, user, 'ibv_rc_pingpong -g 0 -c', '127.0.0.1', EXCHANGE_PORT + number)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(run_pair, range(8)))


def test_fabrics_do_not_see_each_other(lab):
    host = lab.any_host().as_ordinary_user()
    one, other = (host.softrnic(options=['--fabric', name]) for name in ('one', 'other'))
    one.serve('rping -s', RPING_PORT)
    refused = other.run('rping -c -a 127.0.0.1 -C 1', check=False)
    assert refused.status != 0 and 'RDMA_CM_EVENT_REJECTED' in refused.output
