#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Its root becomes the host's, read-only, under a layer in memory.
set -eu
/bin/busybox --install -s /bin
mkdir -p /proc /host /layer /new
mount -t proc proc /proc
for module in /modules/*.ko; do insmod "$module"; done

share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$share,ro,cache=loose" host /host
mount -t tmpfs -o mode=755 layer /layer
mkdir /layer/upper /layer/work
tar -xo -f /busy.tar -C /layer/upper
[ ! -d /layer/upper/tmp ] || chmod 1777 /layer/upper/tmp
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /new
cd /new

# Address filters do not work on an overlay, so programs and temporary files get a tmpfs.
mkdir -p vm
mount -t tmpfs -o mode=755 vm vm
mkdir -m 1777 vm/tmp vm/job vm/out
mount -t 9p -o "$share" job vm/job
mount -t 9p -o "$share" out vm/out
cp -R /programs vm/bin
chmod -R a+rX vm/bin

# What belongs to the host's own boot, or is closed to the user who runs the guest.
rm -rf .dockerenv usr/sbin/policy-rc.d etc/fstab etc/machine-id etc/shadow* etc/gshadow* \
  etc/.pwd.lock var/lib/dpkg/lock* var/lib/dpkg/triggers/Lock var/log/journal
touch etc/fstab etc/shadow etc/gshadow

mount -t devtmpfs dev dev
mount -t tmpfs -o mode=755 run run
mount -t proc proc proc
mount -t sysfs sys sys
mount -t tracefs tracefs sys/kernel/tracing
mount -t cgroup2 cgroup sys/fs/cgroup
mkdir -p dev/shm dev/pts
mount -t tmpfs shm dev/shm
mount -t devpts pts dev/pts
ln -s /proc/self/fd dev/fd
stty -F dev/ttyS1 raw -echo

# The job writes to a pipe, lest a program take it for a person's terminal. stty waits until the
# port has sent everything.
cat >vm/run <<'END'
#!/bin/sh
mkfifo /vm/output
cat /vm/output >/dev/ttyS1 &
sh /vm/job/command </dev/null >/vm/output 2>&1
echo $? >/vm/job/status
timeout 3 tail -s 0.1 --pid=$! -f /dev/null
stty -F /dev/ttyS1 raw
/vm/bin/busybox poweroff -f
END
chmod +x vm/run
cp /bin/busybox vm/bin
[ -e vm/job/systemd ] || exec switch_root /new /vm/run

echo 0123456789abcdef0123456789abcdef >etc/machine-id
for folder in etc/systemd/system lib/systemd/system-generators lib/systemd/system/sysinit.target.wants; do
  mount -t tmpfs -o mode=755 empty "$folder"
done
cat >etc/systemd/system/job.service <<'END'
[Unit]
Wants=basic.target systemd-journald.service
After=basic.target systemd-journald.service

[Service]
ExecStart=/vm/run
TasksMax=infinity
END
exec switch_root /new /lib/systemd/systemd --unit=job.service
