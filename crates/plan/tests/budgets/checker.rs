//! The promises of the budgets, in plain numbers. Nothing here comes from the planner.

#[derive(Debug, Clone, Copy)]
pub enum Written {
    Count(u32),
    Percent(u32),
}

/// What the operator asked for.
#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub replicas: u32,
    pub surge: Written,
    pub unavailable: Written,
}

/// One pass of the planner, as seen from outside.
#[derive(Debug)]
pub struct Pass {
    pub created: bool,
    /// All that takes room afterwards, the draining and the stopping too.
    pub running: u32,
    pub exited: u32,
    /// Ready and in the route.
    pub serving_before: u32,
    pub serving_after: u32,
}

fn share(written: Written, replicas: u32) -> f64 {
    match written {
        Written::Count(count) => f64::from(count),
        Written::Percent(percent) => f64::from(percent * replicas) / 100.0,
    }
}

#[derive(Default)]
pub struct Checker {
    /// A lower count or budget leaves a host above its limit for a while. Until it is within the new
    /// one, the highest before it holds for what runs, and the new one for what is created.
    lingering: u32,
}

impl Checker {
    /// `order` is in force; `earlier` is the count that an uncommitted change set out from.
    pub fn check(&mut self, order: Order, earlier: Option<u32>, pass: &Pass) -> Result<(), String> {
        let surge = share(order.surge, order.replicas).ceil() as u32;
        let unavailable = match share(order.unavailable, order.replicas).floor() as u32 {
            0 if surge == 0 => 1,
            unavailable => unavailable,
        };
        let earlier = earlier.unwrap_or(order.replicas);
        let most = order.replicas.max(earlier) + surge;
        let fewest = order.replicas.min(earlier).saturating_sub(unavailable);
        let is_within = pass.running + pass.exited <= most;
        self.lingering = if is_within { most } else { most.max(self.lingering) };

        if pass.running > if pass.created { most } else { self.lingering } {
            return Err(format!("above {most}: {pass:?}"));
        }
        // A crash can take a host below the limit; a pass may never make that worse.
        if pass.serving_after < fewest.min(pass.serving_before) {
            return Err(format!("below {fewest}: {pass:?}"));
        }
        Ok(())
    }
}
