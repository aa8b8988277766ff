//! Elasticsearch's cluster API.
