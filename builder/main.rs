//! The `kernel-builder` program.

fn main() -> std::process::ExitCode {
    // With a heap for each thread, what one frees is of no use to the others, and memory grows with the job count.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread has been started yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    kernel_builder::commands::main()
}
