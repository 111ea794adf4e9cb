//! Numbers as Elias gamma codes: a number of N binary digits follows N - 1 zeros.
//!
//! Small numbers take few bits, so runs of any lengths take at most 1.5 bits for each offset.

/// How many bits the code of a positive `number` takes.
pub(super) fn width(number: u64) -> usize {
    2 * number.ilog2() as usize + 1
}

/// Fills each byte from its highest bit.
#[derive(Default)]
pub(super) struct BitWriter {
    pub(super) bytes: Vec<u8>,
    count: usize,
}

impl BitWriter {
    /// Appends the code of `number`, which must be positive.
    pub(super) fn number(&mut self, number: u64) {
        for place in (0..width(number)).rev() {
            self.bytes.resize(self.count / 8 + 1, 0);
            let bit = (u128::from(number) >> place & 1) as u8;
            self.bytes[self.count / 8] |= bit << (7 - self.count % 8);
            self.count += 1;
        }
    }
}

pub(super) struct BitReader<'a> {
    bytes: &'a [u8],
    count: usize,
}

impl<'a> BitReader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, count: 0 }
    }

    /// Reads the next number. `None` at the end of the bytes, or if the number overflows an `i64`.
    pub(super) fn number(&mut self) -> Option<i64> {
        let mut zeros = 0;
        while self.bit()? == 0 {
            zeros += 1;
        }
        (0..zeros).try_fold(1, |number: i64, _| Some(number.checked_mul(2)? | self.bit()?))
    }

    fn bit(&mut self) -> Option<i64> {
        let bit = self.bytes.get(self.count / 8)? >> (7 - self.count % 8) & 1;
        self.count += 1;
        Some(bit.into())
    }
}
