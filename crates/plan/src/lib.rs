//! cutover's pure planner: desired and observed state in, next actions out.
