//! Real hosts, a test app and a strict client for cutover's tests.
