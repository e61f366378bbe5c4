"""What the tests of routes, netdevs and RoCE v1 share."""
import json
import pathlib
import shutil
import sys

from lab import wait_until, words
from programs import RPING_PORT


def route(run, arguments):
    return json.loads(run.run([run.lab.command, 'route', '--json', *words(arguments)]).stdout)


def assert_route(run, arguments, **expected):
    found = route(run, arguments)
    assert {key: found[key] for key in expected} == expected, found


def gids(run, port=1):
    """The filled entries of the first device's port, by index."""
    entries = run.stat()['devices'][0]['ports'][port - 1]['gids']
    return {entry['index']: (entry['address'], entry['type'], entry['netdev']) for entry in entries}


def gid_index(run, address, version='v2'):
    return next(index for index, entry in gids(run).items() if entry[:2] == (address, version))


def wait_for_link_local(host, netdev):
    wait_until(lambda: 'fe80' in host.run(f'ip -6 addr show dev {netdev} -tentative').stdout,
               f'the link-local address of {netdev}')


def start_caller(run, arguments):
    script = run.lab.root / 'caller.py'
    if not script.exists():
        shutil.copy(pathlib.Path(__file__).with_name('caller.py'), script)
    return run.start([sys.executable, script, *words(arguments)])


def connect(server, client, arguments, port=RPING_PORT):
    """Returns the caller's job, and the connection as the server sees it."""
    server.serve(f'rping -s -a :: -p {port}', port)
    caller = start_caller(client, f'{arguments} --port {port}')
    caller.wait_for_output('connected')
    return caller, next(entry for entry in server.stat()['connections'] if entry['port'] == port)


def multicast(receiver, receiver_address, sender, sender_address, group):
    """The sender waits three seconds after it has joined."""
    listening = receiver.start(f'stdbuf -oL mckey -m {group} -b {receiver_address} -C 5')
    listening.wait_for_output('joined dgid')
    sender.run(f'mckey -m {group} -b {sender_address} -C 5 -s')
    assert 'test complete' in listening.wait().stdout
