"""Where the two ends of a measurement run."""
import contextlib
import dataclasses
import subprocess
import time
from collections.abc import Iterator

PATIENCE = 120  # Seconds.


@dataclasses.dataclass(frozen=True)
class Path:
    """Each end is the words that go before a command. `address` is the server's."""
    server: tuple[str, ...]
    client: tuple[str, ...]
    address: str

    def under_softrnic(self, spec: str) -> 'Path':
        run = ('softrnic', 'run', '--device', spec, '--')
        return Path(self.server + run, self.client + run, self.address)

    def measure(self, server: str, client: str, port: int, server_ends: bool = True) -> str:
        """Returns what the client prints."""
        with subprocess.Popen([*self.server, *server.split()], stdout=subprocess.DEVNULL) as serving:
            try:
                self._wait_for_listener(serving, port)
                printed = output_of(*self.client, *client.split())
                if server_ends:
                    serving.wait(PATIENCE)
                return printed
            finally:
                serving.kill()

    def _wait_for_listener(self, serving: 'subprocess.Popen[bytes]', port: int) -> None:
        look = 'ss -ltn; if [ "$SOFTRNIC_DEVICES" ]; then softrnic stat --json; fi'
        give_up = time.monotonic() + PATIENCE
        while str(port) not in output_of(*self.server, 'sh', '-c', look):
            if serving.poll() is not None or time.monotonic() > give_up:
                raise subprocess.SubprocessError(f'{serving.args!r} does not listen on port {port}')
            time.sleep(0.01)


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE).stdout


LOOPBACK = Path((), (), '127.0.0.1')


@contextlib.contextmanager
def veth(mtu: int = 1500) -> Iterator[Path]:
    """Two namespaces, with `net0` in each."""
    for name in 'one', 'two':
        output_of('ip', 'netns', 'add', name)
    try:
        output_of(*f'ip link add net0 netns one mtu {mtu} type veth peer name net0 netns two mtu {mtu}'.split())
        for number, name in enumerate(('one', 'two'), 1):
            output_of(*f'ip -n {name} addr add 10.9.0.{number}/24 dev net0'.split())
            output_of(*f'ip -n {name} link set net0 up'.split())
        yield Path(('ip', 'netns', 'exec', 'one'), ('ip', 'netns', 'exec', 'two'), '10.9.0.1')
    finally:
        output_of('ip', '-all', 'netns', 'delete')
