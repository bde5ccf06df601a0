//! The library's tests, through its public API. One binary, since each costs a link.

#![allow(clippy::unit_arg, reason = "`Ok(effect())` keeps a one-line stage on one line")]

#[macro_use]
mod support;

mod at_once;
mod connections;
mod csv_files;
mod dialects;
mod embedding;
mod exact_values;
mod exports;
mod file_round_trips;
mod fixed_width_files;
mod flows;
mod http_apis;
mod jobs;
mod json_files;
mod keys;
mod large_records;
mod listeners;
mod live_sources;
mod many_files;
mod mariadb;
mod model;
mod other_storage;
mod output_files;
mod overrides;
mod own_formats;
mod parquet_files;
mod partitions;
mod policies;
mod queries;
mod record_types;
mod related_records;
mod remote_partitions;
mod replayed_files;
mod restart;
mod retry_attribute;
mod service;
mod skip_and_retry;
mod stages;
mod stored_formats;
mod table_writers;
mod tables;
mod tasklets;
mod test_kit;
mod time_zones;
#[cfg(feature = "kafka")]
mod topics;
mod transactions;
mod type_matrix;
mod write_order;
mod written_formats;
mod xml_files;
