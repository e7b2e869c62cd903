#!/usr/bin/python3
"""Runs a command as root in a QEMU guest: Debian's kernel, a stand-in intel_pt, the host's files.

The guest sees the host's file system, and what it writes there is lost when it ends. The programs
of build/bin and build/tests/vm are also in /vm/bin, which any user of the guest can reach.
"""

import argparse
import fcntl
import hashlib
import lzma
import os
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
META_PACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
BUSY_PROGRAMS = ["bash", "sh", "env", "perf", "cat", "sleep", "taskset", "true"]


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    if done.returncode != 0:
        sys.exit(f"guest: {shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def dependencies(package: str, pattern: str) -> list[str]:
    return re.findall(rf"Depends: ({pattern}\S*)", run("apt-cache", "depends", package))


def unpack_kernel(series: str) -> Path:
    """The kernel and its headers, unpacked and not installed: the host's boot stays as it is."""
    folder = CACHE / series
    if folder.exists():
        return folder
    print(f"guest: downloading Linux {series} into {folder}", file=sys.stderr)
    run(*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "update", "-qq")
    image = dependencies(META_PACKAGES[series], "linux-image-")[0]
    headers = image.replace("image", "headers")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        work = Path(scratch)
        run("apt-get", "download", image, headers,
            *dependencies(headers, "linux-(?:headers|kbuild)-"), cwd=work)
        for package in work.glob("*.deb"):
            run("dpkg", "-x", package, work / "all")
        kept = work / "kept"
        (kept / "modules").mkdir(parents=True)
        modules = {path.name.split(".")[0]: path for path in (work / "all").rglob("*.ko*")}
        loaded: list[str] = []
        for name in MODULES:
            keep_module(name, modules, loaded, kept / "modules")
        next((work / "all/boot").glob("vmlinuz-*")).rename(kept / "vmlinuz")
        (work / "all/usr").rename(kept / "usr")
        shutil.rmtree(kept / "usr/lib/modules", ignore_errors=True)
        makefile = next(kept.glob("usr/src/*-amd64/Makefile"))
        makefile.write_text(makefile.read_text().replace(" /usr/src", f" {folder}/usr/src"))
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


def make_initramfs(kernel: Path) -> Path:
    sources = [HERE / "init.sh", *sorted((HERE / "standin").iterdir())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    archive = kernel / f"initramfs-{digest[:16]}"
    if archive.exists():
        return archive
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        module, root = Path(scratch, "module"), Path(scratch, "root")
        shutil.copytree(HERE / "standin", module)
        (module / "Kbuild").write_text("obj-m := standin_pt.o\n")
        run("make", "-C", next(kernel.glob("usr/src/*-amd64")), f"M={module}",
            "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules")
        shutil.copytree(kernel / "modules", root / "modules")
        shutil.copy(module / "standin_pt.ko", root / "modules/99-standin_pt.ko")
        (root / "bin").mkdir()
        shutil.copy("/bin/busybox", root / "bin")
        Path(shutil.copy(HERE / "init.sh", root / "init")).chmod(0o755)
        run("sh", "-c", "find . | cpio --quiet -o -H newc -R 0:0 >../archive", cwd=root)
        Path(scratch, "archive").rename(archive)
    return archive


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


def write_job(job: Path, build: Path, command: list[str], systemd: bool) -> None:
    (job / "programs").mkdir()
    for program in [*build.glob("bin/*"), *build.glob("tests/vm/*")]:
        if program.is_file() and os.access(program, os.X_OK):
            shutil.copy(program, job / "programs")
    found = [shutil.which(name, path="/usr/bin") for name in [command[0], *BUSY_PROGRAMS]]
    pack_busy_files([Path(path).absolute() for path in found if path] +
                    list(build.absolute().glob("bin/*")), job / "busy.tar")
    environment = {"PATH": "/vm/bin:/usr/sbin:/usr/bin", "HOME": "/vm/tmp", "TMPDIR": "/vm/tmp"}
    environment |= {k: v for k, v in os.environ.items() if k.startswith(("AUXREEL_", "GTEST_"))}
    settings = [f"{name}={value}" for name, value in environment.items()]
    (job / "command").write_text(
        f"cd {shlex.quote(os.getcwd())} && exec {shlex.join(['env', *settings, *command])}\n")
    if systemd:
        (job / "systemd").touch()


def boot(kernel: Path, initramfs: Path, job: Path, seconds: int) -> int:
    # The kernel unpacks archives that follow one another, and far faster than 9p would bring them.
    shutil.copy(initramfs, job / "initramfs")
    run("sh", "-c", "find programs busy.tar | cpio --quiet -o -H newc -R 0:0 >>initramfs", cwd=job)
    share = "local,security_model=none,multidevs=remap"
    qemu = [
        "qemu-system-x86_64", "-smp", "2", "-m", "1536",
        # With a thread for each CPU, QEMU 7.2 can keep a stale translation of code that the other
        # CPU patches. The kernel does that for each tracepoint, and then traps there for ever.
        "-accel", "tcg,thread=single",
        # perf records no trace unless the vendor is Intel.
        "-cpu", "max,vendor=GenuineIntel,family=6,model=85,la57=off",
        "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
        "-serial", f"file:{job}/console", "-serial", "stdio",
        "-kernel", f"{kernel}/vmlinuz", "-initrd", f"{job}/initramfs",
        # With fixed addresses, QEMU need not translate a program again each time that it starts.
        "-append", "console=ttyS0 quiet panic=-1 oops=panic mitigations=off tsc=reliable "
        "nowatchdog no_timer_check cryptomgr.notests norandmaps",
        "-virtfs", f"{share},path=/,mount_tag=host,readonly=on",
        "-virtfs", f"{share},path={job},mount_tag=job",
    ]
    try:
        subprocess.run(qemu, stdin=subprocess.DEVNULL, timeout=seconds)
    except subprocess.TimeoutExpired:
        print(f"guest: still running after {seconds} s", file=sys.stderr)
    if (job / "status").exists():
        return int((job / "status").read_text())
    console = (job / "console").read_text(errors="replace")
    sys.exit(f"guest: the command did not finish. The console said:\n{console[-6000:]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=META_PACKAGES,
                        default=os.environ.get("AUXREEL_VM_KERNEL", "6.1"))
    parser.add_argument("--systemd", action="store_true", help="with systemd as PID 1")
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--timeout", type=int, default=900, metavar="SECONDS")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kernel = unpack_kernel(arguments.kernel)
        initramfs = make_initramfs(kernel)
    with tempfile.TemporaryDirectory() as job:
        write_job(Path(job), arguments.build, arguments.command, arguments.systemd)
        return boot(kernel, initramfs, Path(job), arguments.timeout)


if __name__ == "__main__":
    sys.exit(main())
