//! The system calls that a confined decoder may make. Any other fails with `ENOSYS`, which
//! libraries take as a reason to do without.
//!
//! None of them makes a connection, sends a signal, traces, leaves the process group, or changes a
//! file's owner, mode or times, which Landlock does not guard.

use std::collections::BTreeMap;
use std::env::consts::ARCH;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, Error, SeccompAction, SeccompCmpArgLen, SeccompCmpOp,
    SeccompCondition, SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Descriptors that it has.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek,
    SYS_ftruncate, SYS_copy_file_range, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2,
    SYS_eventfd2, SYS_ppoll, SYS_pselect6, SYS_sendto, SYS_recvfrom, SYS_recvmsg,
    // Paths, which Landlock guards or which tell nothing of a file's content.
    SYS_mkdirat, SYS_unlinkat, SYS_getdents64, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs,
    SYS_readlinkat, SYS_faccessat, SYS_faccessat2, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask,
    // Memory.
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_mlock,
    // Its own threads and children.
    SYS_execve, SYS_wait4, SYS_waitid, SYS_exit, SYS_exit_group, SYS_futex, SYS_set_tid_address,
    SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity, SYS_prctl,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    // Facts about itself and the machine.
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getrusage, SYS_times, SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_clock_gettime,
    SYS_clock_getres, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep,
];

/// Older forms of the above.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALSO_ALLOWED: &[c_long] = &[
    SYS_arch_prctl, SYS_vfork, SYS_fork, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_mkdir,
    SYS_rmdir, SYS_unlink, SYS_stat, SYS_lstat, SYS_readlink, SYS_access, SYS_time, SYS_getpgrp,
];
#[cfg(not(target_arch = "x86_64"))]
const ALSO_ALLOWED: &[c_long] = &[];

/// These do nothing and report success, since an unpacker gives up when it cannot set a file's mode.
const IGNORED: &[c_long] = &[
    SYS_fchmod,
    SYS_fchmodat,
    SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    SYS_chmod,
];

const NAMESPACES: c_int = CLONE_NEWCGROUP
    | CLONE_NEWIPC
    | CLONE_NEWNET
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWUSER
    | CLONE_NEWUTS;

type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

pub(super) fn restrict() -> Result<(), Error> {
    let always = |calls: &[c_long]| calls.iter().map(|call| (*call, Vec::new())).collect();
    // Of two filters, the stricter decides.
    apply(always(IGNORED), SeccompAction::Errno(0), SeccompAction::Allow)?;
    let mut rules = always(&[ALLOWED, ALSO_ALLOWED, IGNORED].concat());
    let mut allow = |call: c_long, argument: u8, mask: c_int, values: &[c_int]| {
        let masked = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
        values.iter().try_for_each(|value| {
            let (width, value) = (SeccompCmpArgLen::Dword, value.cast_unsigned().into());
            let condition = SeccompCondition::new(argument, width, masked.clone(), value)?;
            rules.entry(call).or_default().push(SeccompRule::new(vec![condition])?);
            Ok::<(), BackendError>(())
        })
    };
    // Before its third version, Landlock lets a file that is opened for reading be truncated.
    let modes = [O_RDONLY, O_WRONLY, O_RDWR, O_WRONLY | O_TRUNC, O_RDWR | O_TRUNC];
    allow(SYS_openat, 2, O_RDWR | O_WRONLY | O_TRUNC, &modes)?;
    #[cfg(target_arch = "x86_64")]
    allow(SYS_open, 1, O_RDWR | O_WRONLY | O_TRUNC, &modes)?;
    allow(SYS_clone, 0, NAMESPACES | CLONE_PARENT, &[0])?;
    // Its own limits only.
    allow(SYS_prlimit64, 0, -1, &[0])?;
    // Starting a program takes such a pair. Unlike a datagram socket, it can name no other address.
    allow(SYS_socketpair, 1, 0xf, &[SOCK_SEQPACKET])?;
    // Other commands of these two can have a signal sent to any process.
    allow(SYS_fcntl, 1, -1, &[F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL])?;
    allow(SYS_ioctl, 1, -1, &[TCGETS, FIOCLEX, FIONBIO, FIONREAD].map(|request| request as c_int))?;

    apply(rules, SeccompAction::Allow, SeccompAction::Errno(ENOSYS.cast_unsigned()))
}

fn apply(rules: Rules, listed: SeccompAction, others: SeccompAction) -> Result<(), Error> {
    let filter = SeccompFilter::new(rules, others, listed, ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
