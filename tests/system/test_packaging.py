"""The installed product, away from the build tree, and with another release of rdma-core."""
import shutil
import subprocess

import pytest

from lab import BUILD, SOURCE, wait_until
from programs import pair, pingpong, rping

MICROMAMBA = shutil.which('micromamba')


def test_an_installed_tree_can_be_moved(lab):
    host = lab.any_host()
    subprocess.run(['cmake', '--install', BUILD, '--prefix', lab.folder / 'first'], check=True)
    moved = (lab.folder / 'first').rename(lab.folder / 'with a space')
    lab.command = moved / 'bin/softrnic'
    user = host.as_ordinary_user().softrnic()
    rping(user, user, '127.0.0.1')
    libraries = user.sh('ls /sys/class/infiniband; cat /proc/$$/maps').stdout
    assert str(moved) in libraries and str(BUILD) not in libraries
    wait_until(lambda: not lab.daemons(), 'the daemon to end')


def test_the_demo_prints_its_figures(lab):
    printed = lab.host().run([SOURCE / 'examples/demo.sh'], patience=300).stdout
    assert 'Two hosts, each' in printed and printed.count(' Gbit/s') == 2 and printed.count(' us') == 4


@pytest.fixture(scope='module')
def newest(root):
    """The programs of conda-forge's current rdma-core, which bring their own libraries."""
    if MICROMAMBA is None:
        pytest.skip("conda-forge's rdma-core needs micromamba")
    prefix = root / 'conda'
    subprocess.run([MICROMAMBA, 'create', '--quiet', '--yes', '--prefix', prefix, '--override-channels',
                    '--channel', 'conda-forge', 'rdma-core'], check=True, timeout=600)
    return prefix / 'bin'


@pytest.fixture
def conda_host(lab, newest):
    host = lab.any_host().with_environment(PATH=f'{newest}:{lab.environment["PATH"]}')
    assert str(newest.parent) in host.sh('ldd $(command -v rping) | grep libibverbs').stdout
    return host


@pytest.mark.parametrize('program', [
    'rc_pingpong', 'rc_pingpong -e -N', 'rc_pingpong -t', 'rc_pingpong -j', 'ud_pingpong', 'srq_pingpong'])
def test_verbs_of_the_newest_rdma_core(conda_host, program):
    pingpong(conda_host.softrnic(), conda_host.softrnic(), f'ibv_{program} -g 0 -c', '127.0.0.1')


@pytest.mark.parametrize('transport', ['roce', 'iwarp'])
def test_the_cm_of_the_newest_rdma_core(conda_host, transport):
    run = conda_host.softrnic(f'transport={transport}')
    assert 'PORT_ACTIVE' in run.run('ibv_devinfo -v').stdout
    for address in ['127.0.0.1', '::1'] * 5:
        rping(run, run, address, count=2)
    pair(run, run, 'ucmatose -p 7471', '-s 127.0.0.1', 7471)
