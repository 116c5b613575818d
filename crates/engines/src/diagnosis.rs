//! What a diagnosis reports.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub subject: String,
    pub outcome: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Ok(String),
    /// The engine can start, but deserves attention.
    Warning {
        problem: String,
        fix: String,
    },
    /// The engine will not scan.
    Fault {
        problem: String,
        fix: String,
    },
}

impl Diagnosis {
    pub fn ok(subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { subject: subject.into(), outcome: Condition::Ok(detail.into()) }
    }

    pub fn warning(
        subject: impl Into<String>,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let outcome = Condition::Warning { problem: problem.into(), fix: fix.into() };
        Self { subject: subject.into(), outcome }
    }

    pub fn fault(
        subject: impl Into<String>,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let outcome = Condition::Fault { problem: problem.into(), fix: fix.into() };
        Self { subject: subject.into(), outcome }
    }
}
