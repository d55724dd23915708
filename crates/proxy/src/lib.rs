//! cutover's reverse proxy.
