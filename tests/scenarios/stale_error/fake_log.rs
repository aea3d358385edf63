//! The mock with a driver's log on top, whose lines a scenario writes as driver 580 would.

use std::{
    ffi::{CStr, c_char},
    ptr::NonNull,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::UNIX_EPOCH,
};

use cuda_sys::{Library, Resolution};

/// Each line's age in milliseconds, and what follows its time. Lines do not grow older, so a slow
/// machine changes no result.
static LINES: Mutex<Vec<(u128, String)>> = Mutex::new(Vec::new());
static READS: AtomicUsize = AtomicUsize::new(0);

/// India's, which is no whole number of hours.
const TIME_ZONE: u128 = 330 * 60_000;

pub fn install() {
    fn resolve(library: Library, symbol: &CStr) -> Resolution {
        match NonNull::new(dump as *mut _) {
            Some(address) if symbol == c"cuLogsDumpToMemory" => Resolution::Found(address),
            _ => cuda_mock::resolve(library, symbol),
        }
    }
    unsafe { cuda_sys::set_resolver(resolve) }.unwrap();
    cuda_safe::runtime::set_device(0).unwrap();
}

pub fn log(messages: &[&str]) {
    log_aged(0, messages);
}

pub fn log_aged(age: u128, messages: &[&str]) {
    let thread = unsafe { libc::pthread_self() };
    let line = |message| (age, format!("[{thread}][CUDA][E] {message}\n"));
    LINES.lock().unwrap().extend(messages.iter().map(line));
}

pub fn reads() -> usize {
    READS.load(Ordering::Relaxed)
}

extern "C" fn dump(position: &mut u32, buffer: *mut c_char, size: &mut usize, _flags: u32) -> i32 {
    // Drivers 575 to 590 write past the end of a buffer that is too small for the log and a notice.
    assert!(
        *size > 25_600 + 200,
        "the driver could overrun {size} bytes"
    );
    READS.fetch_add(1, Ordering::Relaxed);
    let (lines, now) = (LINES.lock().unwrap(), UNIX_EPOCH.elapsed().unwrap());
    let mut text = String::new();
    for (age, line) in lines[*position as usize..].iter().rev() {
        let time = now.as_millis() + TIME_ZONE - age;
        let [hours, minutes, seconds] =
            [time / 3_600_000 % 24, time / 60_000 % 60, time / 1000 % 60];
        let line = format!(
            "[{hours:02}:{minutes:02}:{seconds:02}.{:03}]{line}",
            time % 1000
        );
        if text.len() + line.len() >= *size {
            break;
        }
        text.insert_str(0, &line);
    }
    (*position, *size) = (lines.len() as u32, text.len());
    text.push('\0');
    unsafe { buffer.copy_from(text.as_ptr().cast(), text.len()) };
    0
}
