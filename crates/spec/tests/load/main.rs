//! `load`, from files on disk to the model or its problems.

mod accessory;
mod course;
mod differences;
mod dotenv;
mod duty;
mod folder;
mod group;
mod handling;
mod inventory;
mod keys;
mod limits;
mod membership;
mod messages;
mod rollout;
mod routing;
mod schedule;
mod secrecy;
mod tls;
mod yaml;
