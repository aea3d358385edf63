//! The run-time text of errors, and errors that users make.

use std::{fmt, sync::Mutex, thread};

use cuda_safe::{Class, Error, Kind};

const FULL: Error = Error::new(Kind::OutOfMemory, &"full");

/// The tests share one ring of texts, and some of them flood it.
static RING: Mutex<()> = Mutex::new(());

fn numbered(number: usize) -> Error {
    FULL.detailed(format_args!("{number}"))
}

#[test]
fn a_users_error_has_its_kind_and_its_message_and_is_never_sticky() {
    assert_eq!((FULL.kind(), FULL.code()), (Kind::OutOfMemory, None));
    assert_eq!(format!("{FULL:?}"), "Recoverable: full");
    let missing = Error::new(Kind::MissingLibrary, &"no plug-in");
    assert_eq!(missing.class(), Class::Unavailable);
    assert_ne!(FULL, Error::new(Kind::OutOfMemory, &"another message"));
}

#[test]
fn details_add_up_and_leave_the_earlier_error_as_it_was() {
    let _ring = RING.lock();
    let first = numbered(1);
    let second = first.detailed(format_args!("in {}", "kernel"));
    assert_eq!(second.to_string(), "full: 1; in kernel");
    assert_eq!(first.detailed(format_args!("")).to_string(), "full: 1");
    assert_eq!(FULL.to_string(), "full");
    assert_eq!(first, second);
}

#[test]
fn a_long_detail_is_cut_between_characters() {
    let _ring = RING.lock();
    for shift in 0..4 {
        let long = "a".repeat(shift) + &"\u{1f980}".repeat(200);
        let message = FULL.detailed(format_args!("{long}")).to_string();
        let kept = message.strip_prefix("full: ").unwrap();
        assert!(kept.ends_with("...") && kept.len() == 502, "{message}");
        assert!(long.starts_with(kept.trim_end_matches('.')));
    }
}

#[test]
fn a_detail_may_make_details_or_fail_while_it_is_written() {
    struct Nested;
    impl fmt::Display for Nested {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{}", numbered(7)).and(Err(fmt::Error))
        }
    }
    let _ring = RING.lock();
    let error = FULL.detailed(format_args!("{Nested}"));
    assert_eq!(error.to_string(), "full: full: 7");
}

#[test]
fn the_newest_texts_are_kept_and_older_errors_print_without_one() {
    let _ring = RING.lock();
    let errors = Vec::from_iter((1000..2000).map(numbered));
    for (number, error) in (1000..).zip(errors) {
        let expected = match number < 2000 - 256 {
            true => "full".into(),
            false => format!("full: {number}"),
        };
        assert_eq!(error.to_string(), expected);
    }
}

#[test]
fn a_retry_loop_displaces_no_text() {
    let _ring = RING.lock();
    let early = numbered(3000);
    for attempt in 0..2000 {
        let _ = numbered(3001 + attempt % 3);
    }
    assert_eq!(early.to_string(), "full: 3000");
}

#[test]
fn no_thread_sees_a_torn_text_or_that_of_another() {
    let _ring = RING.lock();
    let work = |thread: usize| {
        let text = |round: usize| format!("{thread}.{round} ").repeat(1 + round % 20);
        let mut errors = Vec::new();
        let mut shown = 0;
        for round in 0..3000 {
            errors.push(FULL.detailed(format_args!("{}", text(round))));
            // Errors of many ages are read, so some are read while their slot is overwritten.
            let earlier = round - round * 7 % 300.min(round + 1);
            let message = errors[earlier].to_string();
            if message != "full" {
                assert_eq!(message, format!("full: {}", text(earlier)));
                shown += 1;
            }
        }
        assert!(shown > 0);
    };
    thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
}
