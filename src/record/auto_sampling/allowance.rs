//! An account of something that may be spent at a steady rate, and faster for a while.

/// Savings are spent, and debts repaid, at a rate that would take about this long.
const HORIZON_SECONDS: f64 = 1.0;

pub struct Allowance {
    /// This is negative while the allowance is in debt.
    savings: f64,
    max_savings: f64,
}

impl Allowance {
    /// The allowance starts with `max_savings`, plus a `grant` that cannot be earned back once it is spent.
    pub fn new(max_savings: f64, grant: f64) -> Self {
        Self { savings: max_savings + grant, max_savings }
    }

    /// Books a period's income and spending, and returns what the next period may spend if it is equally
    /// long.
    pub fn settle(&mut self, income: f64, spent: f64, seconds: f64) -> f64 {
        let ceiling = self.max_savings.max(self.savings);
        self.savings = (self.savings + income - spent).min(ceiling);
        let share_of_savings = (seconds / HORIZON_SECONDS).min(1.0);
        income + self.savings * share_of_savings
    }

    pub fn savings(&self) -> f64 {
        self.savings
    }
}
