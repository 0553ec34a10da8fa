use std::time::Duration;

/// The draws that a day needs.
pub trait Dice {
    fn one_in(&mut self, n: u32) -> bool;

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;

    /// Between `least` and `most` draws, which may repeat.
    fn some<T: Clone>(&mut self, least: usize, most: usize, choices: &[T]) -> Vec<T>;

    /// Whole milliseconds up to `most`, with each order of magnitude about as likely as the next.
    fn span(&mut self, most: Duration) -> Duration;
}

impl Dice for fastrand::Rng {
    fn one_in(&mut self, n: u32) -> bool {
        self.u32(..n) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }

    fn some<T: Clone>(&mut self, least: usize, most: usize, choices: &[T]) -> Vec<T> {
        (0..self.usize(least..=most)).map(|_| self.pick(choices)).collect()
    }

    fn span(&mut self, most: Duration) -> Duration {
        let most = most.as_millis() as u64;
        let bound = most >> self.u32(..=most.ilog2().min(7));
        Duration::from_millis(self.u64(1..=bound))
    }
}
