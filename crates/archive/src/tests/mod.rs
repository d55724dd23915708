mod interruption;
mod refusals;
mod round_trip;
mod trees;
