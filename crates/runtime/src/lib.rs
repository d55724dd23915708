//! Starts, stops, lists and watches cutover's replicas.
