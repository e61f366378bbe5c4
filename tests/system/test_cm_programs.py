"""The example programs of librdmacm, and rsockets."""
import os
import pathlib

import pytest

from lab import words
from programs import RPING_PORT, pair

PORT = 7471
UDADDY_PORT = 7174  # Also udpong's.
RCOPY_PORT = 7427


@pytest.fixture
def user(lab):
    return lab.any_host().as_ordinary_user().softrnic().keep()


@pytest.fixture
def two_runs(lab):
    return [host.softrnic('netdev=net0').keep() for host in lab.two_hosts()]


@pytest.fixture
def rspreload():
    return next(pathlib.Path('/usr/lib').glob('*/rsocket/librspreload.so'))


def packets(run, link):
    return run.stat()['devices'][0]['links'][link]['tx_packets']


def exchange(server, client, command, client_arguments, port):
    for result in pair(server, client, command, client_arguments, port):
        assert 'data transfers complete' in result.stdout and 'return status 0' in result.stdout, result


def mckey(group, sender, sender_options, *receivers):
    """Each receiver is a run and its address. It ends only when it has every message."""
    command = f'stdbuf -oL mckey -m {group} -C 20'
    jobs = [run.start(f'{command} -b {address}') for run, address in receivers]
    for job in jobs:
        job.wait_for_output('joined dgid')
    sender.run(f'{command} -s {sender_options}')
    for job in jobs:
        assert 'data transfers complete' in job.wait().stdout


def stream(run, command):
    """With -T v these programs compare each byte that they receive."""
    command = words(command) + words('-T v -C 20 -I 3 -S 70000')
    for result in pair(run, run, command, '-s 127.0.0.1', PORT):
        assert 'custom' in result.stdout and 'failed' not in result.output, result.output


@pytest.mark.parametrize('options, address', [
    ('', '127.0.0.1'), ('-b ::', '::1'), ('-m -c 8', '127.0.0.1'), ('-t 104 -a 16 -S 5000', '127.0.0.1'),
    ('-P ib', '127.0.0.1'), ('-f gid -b ::ffff:127.0.0.1', '::ffff:127.0.0.1'),
    ('-f gid -P ib -b ::1', '::1')])
def test_ucmatose(user, options, address):
    serving = user.serve(f'ucmatose {options}', PORT)
    user.run(f'ucmatose {options.partition("-b")[0]} -s {address}')
    assert 'data transfers complete' in serving.wait().stdout


@pytest.mark.parametrize('options', ['', '-c 4 -S 4096', '-P ipoib'])
def test_udaddy(user, options):
    exchange(user, user, f'udaddy {options}', '-s 127.0.0.1', UDADDY_PORT)


@pytest.mark.parametrize('group, address, options', [
    ('239.1.1.1', '127.0.0.1', ''), ('ff0e::11', '::1', '-o')])
def test_mckey(user, group, address, options):
    mckey(group, user, f'-b {address} {options}', (user, address), (user, address))


def test_cmtime(user):
    user.serve('cmtime', PORT)
    result = user.run('cmtime -s 127.0.0.1 -c 100')
    assert 'disconnect' in result.stdout and 'error' not in result.output and 'fail' not in result.output


@pytest.mark.parametrize('server, client', [
    ('rdma_server', 'rdma_client'), ('rdma_xserver', 'rdma_xclient'),
    ('rdma_xserver -c x', 'rdma_xclient -c x')])
def test_synchronous_examples(user, server, client):
    serving = user.serve(server, PORT)
    assert 'end 0' in user.run(f'{client} -s 127.0.0.1').stdout
    assert 'end 0' in serving.wait().stdout


@pytest.mark.parametrize('command', ['rstream', 'rstream -T b', 'rstream -T r', 'riostream'])
def test_rsockets_stream(user, command):
    stream(user, command)


def test_rsockets_stream_with_rpoll(user):
    # Only the server polls: a client that does takes a hang-up behind the last data for an error.
    options = '-T v -C 20 -I 3 -S 70000'
    serving = user.serve(f'rstream -T a {options}', PORT)
    user.run(f'rstream {options} -s 127.0.0.1')
    assert 'custom' in serving.wait().stdout


def test_rcopy(lab, user):
    original, copy = lab.folder / 'original', lab.folder / 'copy'
    original.write_bytes(os.urandom(3_000_000))
    original.chmod(0o644)
    user.serve('rcopy', RCOPY_PORT)
    user.run(['rcopy', original, f'127.0.0.1:{copy}'])
    assert copy.read_bytes() == original.read_bytes()


def test_udpong(user):
    server = user.start('udpong -b 127.0.0.1')
    bound = f':{UDADDY_PORT:04X} '
    server.wait_for(lambda: bound in user.place.run('cat /proc/net/udp').stdout, 'its socket')
    result = user.run('udpong -s 127.0.0.1 -T e -T b -C 200 -S 1000')
    assert 'custom' in result.stdout, result.output
    assert packets(user, 'ring') >= 400


def test_a_persistent_rping_serves_one_client_after_another(user):
    user.serve('rping -s -P -V', RPING_PORT)
    for _ in range(3):
        assert user.run('rping -c -a 127.0.0.1 -C 5 -V -v').stdout.count('ping data') == 5


def test_rping_with_its_own_qp(user):
    serving = user.serve('rping -s -q -C 5 -V', RPING_PORT)
    assert user.run('rping -c -q -a 127.0.0.1 -C 5 -V -v').stdout.count('ping data') == 5
    serving.wait()


@pytest.mark.parametrize('preload', ['$LD_PRELOAD:{}', '{}:$LD_PRELOAD'])
def test_a_tcp_program_under_librspreload(user, rspreload, preload):
    stream(user, ['sh', '-c', f'LD_PRELOAD={preload.format(rspreload)} exec rstream -T s "$@"', 'sh'])
    assert packets(user, 'ring') > 1000


def test_a_forking_tcp_server_under_librspreload(lab, rspreload):
    host = lab.host()
    host.sh('mount -t tmpfs tmpfs /dev/shm')  # librspreload leaves a semaphore there.
    run = host.with_environment(RDMAV_FORK_SAFE=1).softrnic().keep()
    stream(run, ['sh', '-c', f'LD_PRELOAD=$LD_PRELOAD:{rspreload} exec rstream -T f "$@"', 'sh'])
    assert packets(run, 'ring') > 1000


@pytest.mark.parametrize('command, port', [('ucmatose -c 4', PORT), ('udaddy -c 4', UDADDY_PORT)])
@pytest.mark.parametrize('server, client', [('10.9.0.1', '10.9.0.2'), ('fd09::1', 'fd09::2')])
def test_between_two_hosts(two_runs, command, port, server, client):
    exchange(*two_runs, f'{command} -b {server}', f'-b {client} -s {server}', port)
    assert all(packets(run, 'udp') >= 40 for run in two_runs)


@pytest.mark.parametrize('group, prefix', [('239.1.1.1', '10.9.0.'), ('ff0e::11', 'fd09::')])
def test_mckey_between_two_hosts(two_runs, group, prefix):
    near, far = two_runs
    mckey(group, near, f'-b {prefix}1 -o', (near, f'{prefix}1'), (far, f'{prefix}2'))
    assert packets(near, 'udp') >= 20
