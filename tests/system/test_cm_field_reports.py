"""What has gone wrong with connections and addresses on other software RDMA devices."""
import errno
import ipaddress
import json
import os
import pathlib
import re
import sys

import pytest

from lab import Host
from programs import EXCHANGE_PORT, RPING_PORT, pair, pingpong, rping

PORT = 7471
LIST_GIDS = '''
import ipaddress, struct, sys
from pyverbs.device import Context
context = Context(name=sys.argv[1])
for entry in context.query_gid_table(64):
    one = context.query_gid_ex(1, entry.gid_index)
    gid = struct.pack('QQ', one.gid_subnet_prefix, one.gid_interface_id)
    print(one.gid_index, ipaddress.ip_address(gid), one.gid_type, one.ndev_ifindex)
'''


def gids(run):
    """The address at each filled index of the first port."""
    return {gid['index']: gid['address'] for gid in run.stat()['devices'][0]['ports'][0]['gids']}


def index_of(run, prefix):
    return next(index for index, address in gids(run).items() if address.startswith(prefix))


def guids(run):
    return dict(re.findall(r'(\w+)\s+([0-9a-f]{16})', run.run('ibv_devices').stdout))


def idle_connection(lab, server, client, address):
    program = lab.program('tests/cm/idle_peer')
    ends = (server.serve([program, 'listen', address, PORT], PORT),
            client.start([program, 'call', address, PORT]))
    for end in ends:
        end.wait_for_output('established')
    return ends


@pytest.fixture
def two_runs(lab):
    return [host.softrnic('netdev=net0').keep() for host in lab.two_hosts()]


def test_no_module_and_no_root_are_needed(lab):
    user = lab.any_host().as_ordinary_user()
    assert re.search(r'CapEff:\s+0+\n', user.run('cat /proc/self/status').stdout)
    assert 'roce0' in guids(user.softrnic())
    rping(user.softrnic(), user.softrnic(), '127.0.0.1')


@pytest.mark.parametrize('address', ['127.0.0.1', '::1'])
@pytest.mark.parametrize('specs', [[], ['netdev=lo']], ids=['host-only', 'lo'])
def test_loopback_addresses_work_where_only_lo_exists(lab, specs, address):
    run = lab.host().softrnic(*specs)
    rping(run, run, address)


def test_a_host_reaches_its_own_address(lab):
    run = lab.two_hosts()[0].softrnic('netdev=net0').keep()
    rping(run, run, '10.9.0.1')
    _, result = pair(run, run, 'ibv_rc_pingpong -g 0 -c -e', '10.9.0.1', EXCHANGE_PORT)
    assert len(set(re.findall(r'QPN (\w+)', result.stdout))) == 2 and 'invalid data' not in result.output
    in_one_process = run.run([lab.program('tests/cm/rdmacm_test'), '--gtest_filter=*EachEndKnows*'])
    assert '[       OK ]' in in_one_process.stdout


def test_each_namespace_has_its_own_device(two_runs):
    rping(*two_runs, '10.9.0.1')
    assert [gids(run)[0] for run in two_runs] == ['10.9.0.1', '10.9.0.2']


@pytest.mark.parametrize('parted_by', ['namespace', 'fabric'])
def test_jobs_side_by_side_do_not_see_each_other(lab, parted_by):
    host = lab.host()
    one = host.softrnic()
    other = lab.host().softrnic() if parted_by == 'namespace' else host.softrnic(options=['--fabric', 'two'])
    server = one.serve('rping -s -a 127.0.0.1 -C 1', RPING_PORT)
    assert 'REJECTED' in other.run('rping -c -a 127.0.0.1 -C 1', check=False).output
    rping(other, other, '127.0.0.1')
    one.run('rping -c -a 127.0.0.1 -C 1')
    server.wait()


def test_every_gid_of_the_host_only_device_works(lab):
    run = lab.two_hosts()[0].softrnic().keep()
    assert len(set(gids(run).values())) == 5
    for index in gids(run):
        pingpong(run, run, f'ibv_rc_pingpong -g {index} -c -e -n 20', '127.0.0.1')


def test_every_gid_of_a_port_works_across_the_wire(two_runs):
    assert len(set(gids(two_runs[0]).values())) == 3
    for index in gids(two_runs[0]):
        pingpong(*two_runs, f'ibv_rc_pingpong -g {index} -c -e -n 20', '10.9.0.1')


def test_gid_0_of_a_port_with_only_ipv6_is_not_link_local(lab):
    hosts = lab.two_hosts()
    for host in hosts:
        host.ip('-4 addr flush dev net0')
    runs = [host.softrnic('netdev=net0').keep() for host in hosts]
    assert [gids(run)[0] for run in runs] == ['fd09::1', 'fd09::2']
    rping(*runs, 'fd09::1')


def test_query_gid_ex_gives_each_entrys_type_and_netdev(two_runs):
    run = two_runs[0]
    ifindex = json.loads(run.place.run('ip -j link show net0').stdout)[0]['ifindex']
    listing = run.run([sys.executable, '-c', LIST_GIDS, 'roce_net0']).stdout
    rows = [line.split() for line in listing.splitlines()]
    addresses = {int(row[0]): ipaddress.ip_address(row[1]) for row in rows}
    assert {index: str(address.ipv4_mapped or address) for index, address in addresses.items()} == gids(run)
    roce_v2 = 2
    assert {(int(row[2]), int(row[3])) for row in rows} == {(roce_v2, ifindex)}


def test_a_gid_that_does_not_answer_is_named(lab):
    hosts = lab.two_hosts()
    hosts[0].ip('addr add 10.9.0.7/24 dev net0')
    hosts[1].ip('neigh add 10.9.0.7 lladdr 02:00:00:00:00:07 dev net0')  # Nobody has that MAC.
    server, client = (host.softrnic('netdev=net0').keep() for host in hosts)
    server.serve(f'ibv_rc_pingpong -e -g {index_of(server, "10.9.0.7")}', EXCHANGE_PORT)
    result = client.run('ibv_rc_pingpong -e -g 0 10.9.0.1', check=False)
    assert result.status != 0 and re.search(r'softrnic: .*10\.9\.0\.7', result.stderr), result.output


def test_a_gid_beyond_the_host_only_device_is_named(lab):
    server, client = (host.softrnic().keep() for host in lab.two_hosts())
    serving = server.serve('ibv_rc_pingpong -g 0', EXCHANGE_PORT)
    client.run(f'ibv_rc_pingpong -g {index_of(client, "10.9.")} 10.9.0.1', check=False)
    result = serving.wait(check=False)
    assert result.status != 0 and re.search(r'softrnic: .*10\.9\.0\.2.*--device', result.stderr), result


@pytest.mark.parametrize('address', ['10.9.0.77', '10.8.0.1'], ids=['no neighbour', 'no route'])
def test_an_address_that_cannot_be_resolved_is_named(two_runs, address):
    result = two_runs[0].run(f'rping -c -a {address}', check=False)
    assert 'ADDR_ERROR' in result.output and re.search(f'softrnic: .*{address}', result.stderr), result.output


@pytest.mark.parametrize('specs', [[], ['netdev=net0']], ids=['host-only', 'udp'])
def test_without_ipv6_a_device_has_ipv4_gids_only(lab, specs):
    hosts = lab.two_hosts()
    wrapper = [sys.executable, str(pathlib.Path(__file__).with_name('without_ipv6.py'))]
    run = Host(lab, hosts[0].prefix + wrapper).softrnic(*specs).keep()
    assert list(gids(run).values()) == ([] if specs else ['127.0.0.1']) + ['10.9.0.1']
    rping(run, hosts[1].softrnic(*specs) if specs else run, '10.9.0.1')


def test_devices_without_a_mac_have_distinct_stable_guids(lab):
    host = lab.host()
    if not os.access('/dev/net/tun', os.R_OK | os.W_OK):
        pytest.skip('a tun needs access to /dev/net/tun')
    host.ip('tuntap add tun0 mode tun', 'addr add 10.6.0.1/24 dev tun0', 'link set tun0 up')
    run = host.softrnic('netdev=lo', 'netdev=tun0')
    first = guids(run)
    assert len(set(first.values()) - {'0' * 16}) == 2
    assert guids(host.softrnic('netdev=tun0', 'netdev=lo')) == first
    rping(run, run, '127.0.0.1')


@pytest.mark.parametrize('victim', [0, 1], ids=['server', 'client'])
@pytest.mark.parametrize('link', ['host-only', 'udp'])
def test_killing_one_end_disconnects_the_other_and_frees_the_port(lab, link, victim):
    if link == 'udp':
        runs, address = [host.softrnic('netdev=net0') for host in lab.two_hosts()], '10.9.0.1'
    else:
        runs, address = [lab.any_host().softrnic().keep()] * 2, '127.0.0.1'
    ends = idle_connection(lab, *runs, address)
    ends[victim].signal()
    assert 'RDMA_CM_EVENT_DISCONNECTED 0' in ends[1 - victim].wait().stdout
    rping(*runs, address, port=PORT)


def test_disconnecting_from_an_unreachable_peer_ends_in_disconnected(lab, two_runs):
    _, client = idle_connection(lab, *two_runs, '10.9.0.1')
    two_runs[0].place.ip('addr flush dev net0')
    client.popen.stdin.close()
    result = client.wait()
    assert f'RDMA_CM_EVENT_DISCONNECTED {-errno.ETIMEDOUT}' in result.stdout and '10.9.0.1' in result.stderr


def test_ten_thousand_connections_leave_nothing_behind(lab):
    result = lab.any_host().softrnic().run([lab.program('bench/connection_rate'), 10_000], timeout=600)
    report = json.loads(result.stdout)
    assert report['connections'] == 10_000
    for process in 'client', 'server', 'daemon':
        early, last = report[process]['descriptors']
        assert last <= early + 1, report  # A thread holds one more while it waits for an event.
        early, last = report[process]['private_kib']
        assert last - early < 384, report  # The table of QP numbers takes 192 as it fills.
