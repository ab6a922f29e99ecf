//! An account of something that may be spent at a steady rate, and faster for a while.

/// Savings are spent, and debts repaid, at a rate that would take about this long.
const HORIZON_SECONDS: f64 = 1.0;

pub struct Allowance {
    /// A debt is negative.
    savings: f64,
    max_savings: f64,
}

impl Allowance {
    /// It starts with all that it can save, and with a `grant` above that, which is never earned back.
    pub fn new(max_savings: f64, grant: f64) -> Self {
        Self { savings: max_savings + grant, max_savings }
    }

    /// Enters a period's income and spending, and returns what a period as long may spend next.
    pub fn settle(&mut self, income: f64, spent: f64, seconds: f64) -> f64 {
        let ceiling = self.max_savings.max(self.savings);
        self.savings = (self.savings + income - spent).min(ceiling);
        income + self.savings * (seconds / HORIZON_SECONDS).min(1.0)
    }

    pub fn savings(&self) -> f64 {
        self.savings
    }
}
