"""Stock client and server programs, run between two places."""
from lab import wait_until, words

EXCHANGE_PORT = 18515  # Of perftest and of the pingpong programs.
RPING_PORT = 7174
QPERF_PORT = 19765
FIO_PORT = 8998


def pair(server, client, command, client_arguments, port):
    """Runs a server, then the same command with more arguments as its client. Both must succeed."""
    serving = server.serve(command, port)
    result = client.run(words(command) + words(client_arguments))
    return serving.wait(), result


def rping(server, client, address, count=20, size=5000, port=RPING_PORT):
    """The client compares each message with what came back by READ and WRITE."""
    options = f'-a {address} -p {port} -C {count} -S {size} -V -v'
    serving = server.serve(f'rping -s {options}', port)
    result = client.run(f'rping -c {options}')
    serving.wait()
    assert result.stdout.count('ping data: ') == count and 'mismatch' not in result.output, result.tail
    return result


def pingpong(server, client, command, address, port=EXCHANGE_PORT):
    """With -c, these programs check their data but only print what is wrong with it."""
    for result in pair(server, client, f'{command} -p {port}', address, port):
        assert ' iters in ' in result.stdout and 'invalid data' not in result.output, result.output


def perftest(server, client, command, address, iterations=200, port=EXCHANGE_PORT):
    """Returns the client's last row of results."""
    _, result = pair(server, client, f'{command} -F -n {iterations} -p {port}', address, port)
    rows = [line.split() for line in result.stdout.splitlines() if line.strip()[:1].isdigit()]
    assert rows and int(rows[-1][1]) >= iterations, result.output
    return rows[-1]


def qperf(server, client, address):
    serving = server.serve('qperf', QPERF_PORT)

    def measured(test):
        """qperf's server names its port before it listens there, so its client can come too early."""
        result = client.run(f'qperf {address} -t 1 -cm1 {test}', check=False)
        assert result.status == 0 or 'Event rejected' in result.output, result.output
        return result.status == 0 and result.stdout

    for test, figure in ('rc_bw', 'bw  ='), ('rc_lat', 'latency  ='), ('rc_rdma_read_bw', 'bw  ='):
        assert figure in wait_until(lambda: measured(test), test)
    client.run(f'qperf {address} quit')
    serving.wait()


def fio(server, client, address, verb):
    command = f'fio --name=job --ioengine=rdma --port={FIO_PORT} --bs=64k --size=4m --thread'
    # It has no flow control and no RNR retries, so the server needs a receive for each send.
    serving = server.serve(f'{command} --rw=read --iodepth={64 if verb == "send" else 1}', FIO_PORT)
    assert 'io=4096KiB' in client.run(f'{command} --rw=write --hostname={address} --verb={verb}').stdout
    serving.wait()
