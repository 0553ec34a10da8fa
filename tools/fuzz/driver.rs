//! Hands one check to libFuzzer. It calls C, so it is no crate of the workspace, and only `tools/fuzz/run` builds it.

use std::{
    cell::Cell,
    env,
    ffi::{CString, c_char, c_int, c_long},
    fs, panic, process, ptr, slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

/// The seconds of CPU after which one input counts as a find.
const PATIENCE: c_long = 5;
/// libFuzzer answers it by printing its figures and exiting.
const SIGUSR1: c_int = 10;
const TOKENS: [&str; 12] = [
    "null",
    "true",
    "{}",
    "[]",
    "0,",
    "{},",
    "[],",
    r#""a":0,"#,
    r#""a":{},"#,
    r"\n",
    r"\u0001",
    "9223372036854775807",
];

type Callback = extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *const *const c_char, callback: Callback) -> c_int;
    /// The microseconds of CPU that the process has used.
    safe fn clock() -> c_long;
    safe fn raise(signal: c_int) -> c_int;
}

static INPUTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Points to the `check` of `take_over`, since libFuzzer's callback takes no context.
    static CHECK: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) };
}

/// Returns only if `tools/fuzz/run` has not started this test.
pub fn take_over(samples: &[&[u8]], mut check: &mut dyn FnMut(&[u8])) {
    let Ok(folder) = env::var("EVENKEEL_FUZZ_FOLDER") else { return };
    let seconds = env::var("EVENKEEL_FUZZ_SECONDS").unwrap().parse().unwrap();
    let corpus = format!("{folder}/corpus");
    fs::create_dir_all(&corpus).unwrap();
    for (number, sample) in samples.iter().enumerate() {
        fs::write(format!("{corpus}/sample-{number}"), sample).unwrap();
    }

    // The library contains some panics, and those are finds too.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::abort()
    }));
    thread::spawn(move || watch(seconds));

    // Changing bytes alone seldom keeps JSON valid.
    let dictionary = format!("{folder}/dictionary");
    fs::write(&dictionary, TOKENS.map(|token| format!("{token:?}\n")).concat()).unwrap();

    let dictionary = format!("-dict={dictionary}");
    let prefix = format!("-artifact_prefix={folder}/");
    let arguments = ["fuzz", "-max_len=8192", "-timeout=0", "-print_final_stats=1", &dictionary, &prefix, &corpus];
    let arguments = arguments.map(|argument| CString::new(argument).unwrap());
    let pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).chain([ptr::null()]).collect();
    CHECK.set((&raw mut check).cast());
    // SAFETY: the arguments are C strings, and they and `check` outlive the call.
    process::exit(unsafe { LLVMFuzzerRunDriver(&mut (arguments.len() as c_int), &mut pointers.as_ptr(), run_one) })
}

extern "C" fn run_one(bytes: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer calls this within `take_over` and on its thread, with `length` bytes and never a null.
    let (check, bytes) =
        unsafe { (&mut *CHECK.get().cast::<&mut dyn FnMut(&[u8])>(), slice::from_raw_parts(bytes, length)) };
    check(bytes);
    INPUTS.fetch_add(1, Relaxed);
    0
}

/// libFuzzer's own limits go by the wall clock, which says little on a busy machine.
fn watch(seconds: c_long) {
    let (mut inputs, mut since) = (0, 0);
    loop {
        thread::sleep(Duration::from_millis(200));
        let now = clock() / 1_000_000;
        if INPUTS.load(Relaxed) != inputs {
            (inputs, since) = (INPUTS.load(Relaxed), now);
        }
        assert!(now - since <= PATIENCE, "one input has taken over {PATIENCE} s of CPU");
        if now >= seconds {
            raise(SIGUSR1);
        }
    }
}
