"""This package operates Google Cloud Batch as a remote engine, through its REST API."""
