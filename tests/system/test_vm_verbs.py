"""UC, UD, multicast and atomics against Linux's rxe, in both directions."""
import collections

import pytest

from guest import Guest
from programs import perftest, pingpong
from verbs_programs import mckey, verbs_peers

End = collections.namedtuple('End', 'place ipv4 ipv6 gid_index')
GROUP = '233.252.0.1'


@pytest.fixture(scope='module')
def ends(module_lab):
    host = module_lab.host()
    guest = Guest(host)
    # rxe does not join the IP groups of its QPs.
    for group in f'{GROUP}/32', 'ff0e::db8:0:1/128':
        guest.run(f'ip addr add {group} dev eth0 autojoin')
    ours = host.softrnic('netdev=refbr').keep()
    return End(guest, guest.address, guest.ipv6_address, 1), End(ours, '192.0.2.1', '2001:db8::1', 0)


@pytest.fixture(params=['rxe serves', 'softrnic serves'])
def sides(request, ends):
    return ends if request.param == 'rxe serves' else ends[::-1]


class WithGid:
    """A place whose commands get the option that names its IPv4 GID."""

    def __init__(self, end, option):
        self.place = end.place
        self.option = [option, end.gid_index]

    def serve(self, command, port):
        return self.place.serve(command.split() + self.option, port)

    def run(self, command):
        return self.place.run(command + self.option)


@pytest.mark.parametrize('family', ['ipv4', 'ipv6'])
def test_each_end_gets_what_the_other_sent(ends, family):
    rxe, ours = ends
    verbs_peers(rxe.place, getattr(rxe, family), ours.place, getattr(ours, family))


@pytest.mark.parametrize('command', ['ibv_uc_pingpong -s 3501', 'ibv_ud_pingpong -s 1000'])
def test_pingpong(sides, command):
    pingpong(*(WithGid(end, '-g') for end in sides), f'{command} -e -c -n 50', sides[0].ipv4)


def test_atomic_bandwidth(sides):
    perftest(*(WithGid(end, '-x') for end in sides), 'ib_atomic_bw -o 16 -u 20', sides[0].ipv4, 100)


def test_mckey(ends):
    """Only towards rxe: as the sender, mckey destroys its QP before rxe has sent anything."""
    rxe, ours = ends
    mckey(rxe.place, rxe.ipv4, ours.place, ours.ipv4, GROUP)
