#!/usr/bin/python3
"""Runs a command as root in a QEMU guest: Debian's kernel, virtual PT, the host's files.

The guest sees the host's file system, and what it writes there is lost when it ends. The programs
of build/bin and build/tests/vm are also in /vm/bin, which any user of the guest can reach.
"""

import argparse
import fcntl
import lzma
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "auxreel" / "vm"
# The kernels of each release of Debian, its default first.
META_PACKAGES = {
    "12": {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"},
    "13": {"6.12": "linux-image-amd64"},
}.get(platform.freedesktop_os_release().get("VERSION_ID", ""), {})
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
BUSY_PROGRAMS = ["bash", "sh", "env", "perf", "cat", "sleep", "taskset", "true"]


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    if done.returncode != 0:
        sys.exit(f"guest: {shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def unpack_kernel(series: str) -> Path:
    """The kernel, unpacked and not installed: the host's boot stays as it is."""
    folder = CACHE / f"linux-{series}"
    if folder.exists():
        return folder
    print(f"guest: downloading Linux {series} into {folder}", file=sys.stderr)
    run(*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "update", "-qq")
    needs = run("apt-cache", "depends", META_PACKAGES[series])
    image = re.findall(r"Depends: (linux-image-\S*)", needs)[0]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        work = Path(scratch)
        run("apt-get", "download", image, cwd=work)
        run("dpkg", "-x", next(work.glob("*.deb")), work / "all")
        kept = work / "kept"
        (kept / "modules").mkdir(parents=True)
        modules = {path.name.split(".")[0]: path for path in (work / "all").rglob("*.ko*")}
        loaded: list[str] = []
        for name in MODULES:
            keep_module(name, modules, loaded, kept / "modules")
        next((work / "all/boot").glob("vmlinuz-*")).rename(kept / "vmlinuz")
        kept.rename(folder)
    return folder


def keep_module(name: str, modules: dict[str, Path], loaded: list[str], into: Path) -> None:
    """Copies a module after those that it needs, numbered in the order of loading."""
    if name in loaded or name not in modules:  # Then it is built in.
        return
    code = modules[name].read_bytes()
    if modules[name].suffix == ".xz":
        code = lzma.decompress(code)
    for needed in re.findall(rb"\0depends=([^\0]*)", code)[0].decode().split(","):
        keep_module(needed, modules, loaded, into)
    loaded.append(name)
    (into / f"{len(loaded):02}-{name}.ko").write_bytes(code)


def pack_busy_files(programs: list[Path], archive: Path) -> None:
    """The programs that tests run most, with their libraries, for the guest to keep in memory.

    Each open of a host's file is a round trip through QEMU, which takes long on a busy machine.
    """
    needed = subprocess.run(["ldd", *programs], text=True, capture_output=True).stdout
    paths = {*programs, Path("/etc/ld.so.cache"), *map(Path, re.findall(r"(/\S+) \(0x", needed))}
    files = {path.resolve() for path in paths}
    files |= {path.parent.resolve() / path.name for path in paths}
    with tarfile.open(archive, "w") as tar:
        for path in sorted(files):
            tar.add(path)


def make_initramfs(job: Path, kernel: Path, build: Path, command: list[str]) -> None:
    """The kernel unpacks an archive far faster than 9p would bring its files."""
    root = job / "root"
    shutil.copytree(kernel / "modules", root / "modules")
    (root / "bin").mkdir()
    shutil.copy("/bin/busybox", root / "bin")
    Path(shutil.copy(HERE / "init.sh", root / "init")).chmod(0o755)
    (root / "programs").mkdir()
    for program in [*build.glob("bin/*"), *build.glob("tests/vm/*")]:
        if program.is_file() and os.access(program, os.X_OK):
            shutil.copy(program, root / "programs")
    found = [shutil.which(name, path="/usr/bin") for name in [command[0], *BUSY_PROGRAMS]]
    pack_busy_files([Path(path).absolute() for path in found if path] +
                    list(build.absolute().glob("bin/*")), root / "busy.tar")
    run("sh", "-c", "find . | cpio --quiet -o -H newc -R 0:0 >../initramfs", cwd=root)


def write_job(job: Path, command: list[str], systemd: bool) -> None:
    environment = {"PATH": "/vm/bin:/usr/sbin:/usr/bin", "HOME": "/vm/tmp", "TMPDIR": "/vm/tmp"}
    environment |= {k: v for k, v in os.environ.items() if k.startswith(("AUXREEL_", "GTEST_"))}
    settings = [f"{name}={value}" for name, value in environment.items()]
    (job / "command").write_text(
        f"cd {shlex.quote(os.getcwd())} && exec {shlex.join(['env', *settings, *command])}\n")
    if systemd:
        (job / "systemd").touch()


def kernel_arguments(mitigations: bool) -> str:
    return " ".join([
        "console=ttyS0 quiet panic=-1 oops=panic nowatchdog no_timer_check cryptomgr.notests",
        # Only then does the kernel tell how to turn the TSC into its own time.
        "tsc=reliable",
        # The PMI handler takes milliseconds here, for which the kernel would lower the sample rate.
        "sysctl.kernel.perf_cpu_time_max_percent=0",
        *([] if mitigations else ["mitigations=off norandmaps"]),
    ])


def boot(kernel: Path, job: Path, arguments: argparse.Namespace) -> int:
    share = "local,security_model=none,multidevs=remap"
    qemu = [
        "qemu-system-x86_64", "-smp", str(arguments.cpus), "-m", "2048",
        # The CPUs take turns on one thread, so the plugin needs no locks. With a thread for each,
        # QEMU 7.2 can also keep a stale translation of code that another CPU patches.
        "-accel", "tcg,thread=single",
        "-cpu", "max,vendor=GenuineIntel,family=6,model=85,stepping=4,la57=off",
        "-plugin", f"{arguments.build}/tests/virtual-pt.so",
        "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
        "-serial", f"file:{job}/console", "-serial", "stdio",
        "-kernel", f"{kernel}/vmlinuz", "-initrd", f"{job}/initramfs",
        "-append", kernel_arguments(arguments.mitigations),
        "-virtfs", f"{share},path=/,mount_tag=host,readonly=on",
        "-virtfs", f"{share},path={job},mount_tag=job",
        "-virtfs", f"{share},path={arguments.out or job},mount_tag=out",
    ]
    try:
        subprocess.run(qemu, stdin=subprocess.DEVNULL, timeout=arguments.timeout)
    except subprocess.TimeoutExpired:
        print(f"guest: still running after {arguments.timeout} s", file=sys.stderr)
    if (job / "status").exists():
        return int((job / "status").read_text())
    console = job / "console"
    said = console.read_text(errors="replace")[-6000:] if console.exists() else ""
    sys.exit(f"guest: the command did not finish. The console said:\n{said}")


def main() -> int:
    if not META_PACKAGES:
        sys.exit("guest: it takes its kernel and QEMU from Debian 12 or 13, and this is neither.\n"
                 "Run the other tests with `./dev test unit` and `./dev test e2e`.")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=META_PACKAGES,
                        default=os.environ.get("AUXREEL_VM_KERNEL", next(iter(META_PACKAGES))))
    parser.add_argument("--cpus", type=int, default=2)
    parser.add_argument("--mitigations", action="store_true",
                        help="the kernel's defaults: retpolines, PTI, random addresses")
    parser.add_argument("--systemd", action="store_true", help="with systemd as PID 1")
    parser.add_argument("--out", type=Path, metavar="FOLDER",
                        help="the guest's /vm/out, for files that are to last")
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--timeout", type=int, default=1800, metavar="SECONDS")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kernel = unpack_kernel(arguments.kernel)
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as job:
        make_initramfs(Path(job), kernel, arguments.build, arguments.command)
        write_job(Path(job), arguments.command, arguments.systemd)
        return boot(kernel, Path(job), arguments)


if __name__ == "__main__":
    sys.exit(main())
