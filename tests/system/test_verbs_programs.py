"""Stock programs that use more of the verbs API than plain RC."""
import pytest

from programs import EXCHANGE_PORT, pair, perftest, pingpong
from verbs_programs import mckey, verbs_peers


@pytest.fixture
def user(lab):
    return lab.any_host().as_ordinary_user().softrnic()


@pytest.fixture
def two_users(lab):
    return [host.as_ordinary_user().softrnic('netdev=net0').keep() for host in lab.two_hosts()]


@pytest.mark.parametrize('command', [
    'ibv_uc_pingpong', 'ibv_uc_pingpong -e', 'ibv_ud_pingpong', 'ibv_ud_pingpong -e',
    'ibv_srq_pingpong', 'ibv_srq_pingpong -e', 'ibv_rc_pingpong -N', 'ibv_rc_pingpong -o',
    'ibv_rc_pingpong -O -P', 'ibv_rc_pingpong -t', 'ibv_rc_pingpong -j'])
def test_pingpong(user, command):
    pingpong(user, user, f'{command} -g 0 -c', '127.0.0.1')


@pytest.mark.parametrize('options', ['', '-e -o'])
def test_xsrq_pingpong(lab, options):
    host = lab.host()
    # The program leaves a file in /tmp, so this host gets one of its own.
    host.sh(f'cd {lab.root}; mount -t tmpfs tmpfs /tmp; mkdir {lab.root}\n'
            f'mount --no-canonicalize --bind . {lab.root}')
    user = host.as_ordinary_user().softrnic()
    for result in pair(user, user, f'ibv_xsrq_pingpong -g 0 -n 50 {options}', '127.0.0.1', EXCHANGE_PORT):
        assert 'success' in result.stdout


@pytest.mark.parametrize('command', [
    'ib_atomic_bw', 'ib_atomic_bw -A CMP_AND_SWAP -q 4', 'ib_atomic_lat', 'ib_send_bw -c UC',
    'ib_send_bw -c UD', 'ib_send_lat -c UD', 'ib_write_bw -c UC', 'ib_send_bw --use-srq',
    'ib_write_bw --odp'])
def test_perftest(user, command):
    perftest(user, user, command, '127.0.0.1')


def test_asyncwatch_reports_the_link_and_the_addresses(lab):
    host, other = lab.two_hosts()
    watcher = host.as_ordinary_user().softrnic('netdev=net0').start('ibv_asyncwatch')
    watcher.wait_for_output('async event FD')
    for place, change, event in ((host, 'addr add 10.9.1.1/24 dev net0', 'GID_CHANGE'),
                                 (other, 'link set net0 down', 'PORT_ERR'),
                                 (other, 'link set net0 up', 'PORT_ACTIVE')):
        seen = len(watcher.result().stdout)
        place.ip(change)
        watcher.wait_for(lambda: f'IBV_EVENT_{event}' in watcher.result().stdout[seen:], event)


@pytest.mark.parametrize('prefix', ['10.9.0.', 'fd09::'])
def test_uc_ud_multicast_and_atomics_between_hosts(two_users, prefix):
    verbs_peers(two_users[0], f'{prefix}1', two_users[1], f'{prefix}2')
    for user in two_users:
        assert user.stat()['devices'][0]['links']['udp']['rx_packets'] > 0


@pytest.mark.parametrize('prefix, group', [('10.9.0.', '233.252.0.1'), ('fd09::', 'ff0e::db8:0:1')])
def test_mckey_between_hosts(two_users, prefix, group):
    mckey(two_users[0], f'{prefix}1', two_users[1], f'{prefix}2', group)
