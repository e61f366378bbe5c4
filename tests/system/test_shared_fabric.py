"""A daemon that keeps a DPDK port up for the members of one Unix group."""
import grp
import signal

import pytest

from lab import NOBODY, is_real_root, user_of
from programs import rping

FABRIC = ['--fabric', 'port']


@pytest.fixture
def hosts(lab):
    if not is_real_root():
        pytest.skip('to act as several users needs root')
    host, peer = lab.two_hosts()
    daemon = host.start(['softrnic', 'daemon', *FABRIC, '--group', grp.getgrgid(NOBODY).gr_name,
                         '--device', 'netdev=net0,link=dpdk'])
    daemon.wait_for_output('is up')
    yield host, peer
    daemon.signal(signal.SIGTERM)
    daemon.wait()


def test_members_without_privileges_share_the_port(hosts):
    host, peer = hosts
    one, other = (user_of(host, uid, NOBODY).softrnic(options=FABRIC) for uid in (60001, 60002))
    remote = peer.softrnic('netdev=net0')
    rping(one, remote, '10.9.0.1')
    rping(remote, other, '10.9.0.2')
    rping(one, other, '10.9.0.1')
    assert one.stat()['devices'][0]['links']['dpdk']['tx_packets'] > 0


def test_a_stranger_is_told_which_group_to_join(hosts):
    result = user_of(hosts[0], 60001, 60001).softrnic(options=FABRIC).run('ibv_devices', check=False)
    assert result.status == 125 and f'for the group {grp.getgrgid(NOBODY).gr_name}' in result.stderr


def test_a_member_cannot_borrow_the_privileges_of_the_daemon(hosts):
    member = user_of(hosts[0], 60001, NOBODY)
    result = member.softrnic('netdev=twin0,link=dpdk,devargs=net_null0', options=FABRIC).run('true', check=False)
    assert result.status == 125 and 'is shared and has no device' in result.stderr


@pytest.mark.parametrize('spec', [
    'netdev=twin0,link=dpdk,devargs=net_pcap0,tx_pcap={target}', 'name=../../../../../..{target}'])
def test_a_member_who_goes_round_the_command_cannot_name_a_file_either(lab, hosts, spec):
    target = lab.folder / 'target'
    member = user_of(hosts[0], 60001, NOBODY).softrnic(options=FABRIC)
    result = member.run(['env', f'SOFTRNIC_DEVICES={spec.format(target=target)}', 'ibv_devinfo'], check=False)
    assert result.status != 0 and 'softrnic: ' in result.stderr and not target.exists()
