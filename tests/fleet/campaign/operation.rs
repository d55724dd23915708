//! Draws an operator's command, and predicts what may be live afterwards from its exit code.

use cutover_testkit::{Outcome, Project, Running};
use fastrand::Rng;

#[derive(Debug, Clone)]
pub enum Operation {
    Deploy { version: String, replicas: usize, rollout: &'static str, is_sick: bool },
    Scale(usize),
    Rollback,
}

/// What a host runs. In a forecast, `None` stands for anything.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Live {
    pub version: Option<String>,
    pub replicas: Option<usize>,
}

impl Live {
    pub fn allows(&self, seen: &Self) -> bool {
        (self.version.is_none() || self.version == seen.version)
            && (self.replicas.is_none() || self.replicas == seen.replicas)
    }
}

const ROLLOUTS: [&str; 4] = ["{}", "{max_surge: 1}", "{serial: 1}", "{standby: 2s}"];

impl Operation {
    pub fn draw(rng: &mut Rng, version: String) -> Self {
        let replicas = rng.usize(1..=3);
        match rng.u8(..10) {
            0..6 => {
                let rollout = ROLLOUTS[rng.usize(..ROLLOUTS.len())];
                Self::Deploy { version, replicas, rollout, is_sick: rng.u8(..6) == 0 }
            }
            6..8 => Self::Scale(replicas),
            _ => Self::Rollback,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Deploy { is_sick: true, .. } => "sick deploy",
            Self::Deploy { .. } => "deploy",
            Self::Scale(_) => "scale",
            Self::Rollback => "rollback",
        }
    }

    pub fn is_sick(&self) -> bool {
        matches!(self, Self::Deploy { is_sick: true, .. })
    }

    pub fn start(&self, operator: &mut Project, flags: &str) -> Running {
        let command = match self {
            Self::Deploy { version, replicas, rollout, is_sick } => {
                operator.var("VERSION", version).set("replicas", replicas).set("rollout", rollout);
                operator.unset_var("UNREADY_WHILE").unset("healthcheck.timeout");
                if *is_sick {
                    operator.var("UNREADY_WHILE", "/").set("healthcheck.timeout", "2s");
                }
                format!("deploy --rev {version}")
            }
            Self::Scale(replicas) => format!("scale --replicas {replicas}"),
            Self::Rollback => "rollback".to_owned(),
        };
        operator.start(&format!("{command} --json {flags}"))
    }

    /// What a host that ran `before` may run now.
    pub fn forecast(&self, outcome: &Outcome, before: &Live) -> Vec<Live> {
        let done = match self {
            Self::Deploy { version, replicas, .. } => {
                Live { version: Some(version.clone()), replicas: Some(*replicas) }
            }
            Self::Scale(replicas) => Live { replicas: Some(*replicas), ..before.clone() },
            Self::Rollback => {
                let said = (outcome.code == Some(0)).then(|| outcome.json());
                let version = said.map(|said| said["data"]["revision"].as_str().unwrap().into());
                Live { version, replicas: None }
            }
        };
        assert!(!self.is_sick() || outcome.code != Some(0), "a sick release passed\n{outcome}");
        match outcome.code {
            Some(0) => vec![done],
            Some(1 | 3) => vec![before.clone()],
            Some(4) | None if self.is_sick() => vec![before.clone()],
            Some(4) | None => vec![before.clone(), done],
            Some(_) => panic!("no fault explains this exit code\n{outcome}"),
        }
    }
}
