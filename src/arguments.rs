//! The commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};
use cutover_spec::{Host, ImageRef, MAX_REPLICAS, Revision, Selector, parse_duration, parse_hosts};

use crate::on_host::Part;

/// Deploy replicas to your own servers over SSH, and replace them without failing a request.
#[derive(Parser)]
#[command(name = "cutover", bin_name = "cutover", version)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Command,
}

/// Named, so that clap takes the list for one value.
type Hosts = Vec<Host>;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The service's file [default: ./deploy.yml]
    #[arg(short, long, global = true)]
    pub file: Option<PathBuf>,
    /// Work on these hosts, in place of the file's
    #[arg(long, global = true, value_name = "A,B", value_parser = parse_hosts)]
    pub hosts: Option<Hosts>,
    /// Work on some of the file's hosts
    #[arg(long, global = true, value_name = "A,B", value_delimiter = ',')]
    pub limit: Vec<String>,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Operator(OperatorCommand),
    #[command(flatten)]
    OnHost(Part),
}

#[derive(Subcommand)]
pub enum OperatorCommand {
    /// Check the file, without connecting to anything
    Validate(Validate),
    /// Start the file's revision beside the running one, and swap once it is healthy
    Deploy(Deploy),
    /// Change the number of replicas of the running revision
    Scale(Scale),
    /// Return every host to an earlier revision
    Rollback(Rollback),
    /// Show what runs on each host
    Status(Status),
    /// Show who changed what, when, and how it ended
    History(Selection),
    /// Show the output of all replicas, merged
    Logs(Logs),
    /// Remove the revisions and images that are no longer kept
    Prune(Prune),
    /// Drain and remove a service; volumes stay
    Delete(Delete),
    /// Work on whole hosts
    #[command(subcommand)]
    Host(HostCommand),
}

impl OperatorCommand {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Validate(_) => "validate",
            Self::Deploy(_) => "deploy",
            Self::Scale(_) => "scale",
            Self::Rollback(_) => "rollback",
            Self::Status(_) => "status",
            Self::History(_) => "history",
            Self::Logs(_) => "logs",
            Self::Prune(_) => "prune",
            Self::Delete(_) => "delete",
            Self::Host(HostCommand::Reset(_)) => "host reset",
        }
    }
}

#[derive(Subcommand)]
pub enum HostCommand {
    /// Remove everything of cutover's from the hosts, with no drain; volumes stay
    Reset(Consent),
}

#[derive(Args)]
pub struct Selection {
    /// A glob over GROUP.SERVICE.ROLE, or a service's name [default: the file's service]
    #[arg(value_parser = |text: &str| Ok::<_, std::convert::Infallible>(Selector::new(text)))]
    pub selector: Option<Selector>,
}

#[derive(Args)]
pub struct Locking {
    /// Wait this long for another holder of the lock, such as 30s or 5m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0", hide_default_value = true)]
    pub wait_lock: Duration,
}

#[derive(Args)]
pub struct Consent {
    /// Confirm the removal
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Validate {
    /// The image that the deploy will name
    #[arg(long)]
    pub image: Option<ImageRef>,
}

#[derive(Args)]
pub struct Deploy {
    /// The image to run, in place of the file's
    #[arg(long)]
    pub image: Option<ImageRef>,
    /// The revision's name [default: git's HEAD, or a hash of the file]
    #[arg(long, value_name = "REVISION", value_parser = Revision::requested)]
    pub rev: Option<Revision>,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Args)]
pub struct Scale {
    #[command(flatten)]
    pub selection: Selection,
    /// The number of replicas on each host
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MAX_REPLICAS)))]
    pub replicas: u32,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    pub selection: Selection,
    /// The revision to return to [default: the one before the running one]
    #[arg(long, value_name = "REVISION")]
    pub to_revision: Option<Revision>,
    /// Keep the running revision's secrets
    #[arg(long)]
    pub current_secrets: bool,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub selection: Selection,
    /// Exit 1 where anything is degraded or missing, or hosts are mixed
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    pub selection: Selection,
    /// How many recent lines of each replica
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(..=100_000))]
    pub tail: u32,
    /// Go on as new lines come
    #[arg(short = 'F', long)]
    pub follow: bool,
}

#[derive(Args)]
pub struct Prune {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub locking: Locking,
}
