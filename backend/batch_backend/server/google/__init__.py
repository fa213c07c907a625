"""This package answers the Google Batch v1 REST API from the local engine. `gateway` lets requests in."""
