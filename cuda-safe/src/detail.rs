//! The run-time text of errors, which does not fit in their 16 bytes.
//!
//! The newest texts are kept in a static ring, and an error holds a [`Ticket`] for its own. No
//! ticket is issued twice, so an error whose text was overwritten has none, and never another's.
//! Nothing here waits: a writer skips a slot that is busy, even one that a fork left busy for good,
//! and a reader discards a copy that a writer may have torn.

use core::{
    fmt::{self, Write},
    sync::atomic::{
        AtomicU8, AtomicU16, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
        fence,
    },
};

/// The most bytes that one error's text can have.
const CAPACITY: usize = 502;
/// How many texts are kept. The ring is zeroed memory, which costs nothing until it is written.
const SLOTS: u64 = 256;
/// A text that equals one of this many before it shares its slot, so a retry loop displaces nothing.
const RECENT: u64 = 32;

/// Set in a slot's state while its text is written.
const BUSY: u64 = 1 << 63;
/// Set in a slot's state if its text must never be overwritten.
const PINNED: u64 = 1 << 62;

struct Slot {
    /// The number of the ticket that the text belongs to, and the flags above.
    state: AtomicU64,
    length: AtomicU16,
    bytes: [AtomicU8; CAPACITY],
}

static RING: [Slot; SLOTS as usize] = [const {
    Slot {
        state: AtomicU64::new(0),
        length: AtomicU16::new(0),
        bytes: [const { AtomicU8::new(0) }; CAPACITY],
    }
}; SLOTS as usize];
static LAST_ISSUED: AtomicU64 = AtomicU64::new(0);

/// Names one text. It is a number of 48 bits, which lasts for years of nothing but failures.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ticket([u8; 6]);

impl Ticket {
    pub(crate) const NONE: Self = Self([0; 6]);

    /// Stores a copy of `text`. If that cannot be done at once, the ticket is [`Self::NONE`].
    pub(crate) fn store(text: &Text) -> Self {
        let (text, last) = (text.as_bytes(), LAST_ISSUED.load(Relaxed));
        let mut recent = last.saturating_sub(RECENT) + 1..last + 1;
        let mut fresh = (0..SLOTS).map(|_| LAST_ISSUED.fetch_add(1, Relaxed) + 1);
        let number = (recent.find(|&number| slot(number).holds(number, text)))
            .or_else(|| fresh.find(|&number| slot(number).write(number, text)));
        match number.unwrap_or(0).to_le_bytes() {
            [low @ .., 0, 0] => Self(low),
            _ => Self::NONE,
        }
    }

    fn number(self) -> u64 {
        let [a, b, c, d, e, f] = self.0;
        u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
    }

    /// The text, which is empty if there was none or it has been overwritten.
    pub(crate) fn text(self) -> Text {
        let (number, mut text) = (self.number(), Text::new());
        let slot = slot(number);
        if self != Self::NONE && slot.belongs_to(number) {
            slot.bytes().for_each(|byte| text.push(&[byte]));
            if !slot.belongs_to(number) {
                text.clear();
            }
        }
        text
    }

    /// Keeps the text for the rest of the process.
    pub(crate) fn pin(self) {
        let number = self.number();
        let state = &slot(number).state;
        if self != Self::NONE {
            let _ = state.compare_exchange(number, number | PINNED, Relaxed, Relaxed);
        }
    }
}

fn slot(number: u64) -> &'static Slot {
    &RING[(number % SLOTS) as usize]
}

impl Slot {
    /// Bytes that were read between two calls that both return true are the text of that ticket.
    fn belongs_to(&self, number: u64) -> bool {
        fence(Acquire);
        self.state.load(Acquire) & !PINNED == number
    }

    fn bytes(&self) -> impl Iterator<Item = u8> {
        let bytes = self.bytes.iter().take(self.length.load(Relaxed).into());
        bytes.map(|byte| byte.load(Relaxed))
    }

    fn holds(&self, number: u64, text: &[u8]) -> bool {
        self.belongs_to(number) && self.bytes().eq(text.iter().copied()) && self.belongs_to(number)
    }

    /// Fails if the slot is busy, is pinned or has a newer text. Each makes its state the greater.
    fn write(&self, number: u64, text: &[u8]) -> bool {
        let claim = |state| (state < number).then_some(BUSY);
        if self.state.fetch_update(Acquire, Relaxed, claim).is_err() {
            return false;
        }
        // A reader that sees any of the new bytes then sees that the state has changed.
        fence(Release);
        for (place, &byte) in self.bytes.iter().zip(text) {
            place.store(byte, Relaxed);
        }
        self.length.store(text.len() as u16, Relaxed);
        self.state.store(number, Release);
        true
    }
}

/// A text on the stack. One that grows too long is cut short, and ends in three dots.
pub(crate) struct Text {
    length: usize,
    bytes: [u8; CAPACITY],
}

impl Text {
    pub(crate) fn new() -> Self {
        Self {
            length: 0,
            bytes: [0; CAPACITY],
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }

    /// Separates what comes next from what is there, if anything is.
    pub(crate) fn start_clause(&mut self) {
        if !self.is_empty() {
            self.push(b"; ");
        }
    }

    #[inline(never)]
    pub(crate) fn push(&mut self, part: &[u8]) {
        for &byte in part {
            let Some(free) = self.bytes.get_mut(self.length) else {
                // The dots replace whole characters, so they start at no continuation byte.
                for (count, place) in self.bytes.iter_mut().rev().enumerate() {
                    if core::mem::replace(place, b'.') & 0xc0 != 0x80 && count >= 2 {
                        break;
                    }
                }
                return;
            };
            *free = byte;
            self.length += 1;
        }
    }

    fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

impl Write for Text {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        self.push(part.as_bytes());
        Ok(())
    }
}

/// Bytes that are not UTF-8, which the driver may quote from an argument, are left out.
impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.as_bytes().utf8_chunks()).try_for_each(|chunk| f.write_str(chunk.valid()))
    }
}
