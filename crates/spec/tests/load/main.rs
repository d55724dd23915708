//! `load`, from files on disk to the model or its problems.

mod dotenv;
mod folder;
mod keys;
mod limits;
mod messages;
mod secrecy;
mod yaml;
