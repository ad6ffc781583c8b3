"""The metadata files of a table in a local Hadoop catalog."""

import json
from pathlib import Path


def find_latest_metadata_file(table_directory: Path) -> Path:
    return max(table_directory.glob("metadata/v*.metadata.json"), key=lambda path: int(path.name.split(".")[0][1:]))


def read_table_definition(table_directory: Path) -> dict[str, object]:
    """Returns every schema, partition spec and sort order with its ids, and the ids of the current ones."""
    metadata = json.loads(find_latest_metadata_file(table_directory).read_text())
    scalar_keys = ["format-version", "current-schema-id", "last-column-id", "default-spec-id", "last-partition-id"]
    return {key: metadata[key] for key in scalar_keys} | {
        "schemas": {schema["schema-id"]: schema["fields"] for schema in metadata["schemas"]},
        "identifier-fields": {
            schema["schema-id"]: sorted(schema.get("identifier-field-ids", [])) for schema in metadata["schemas"]
        },
        "sort-orders": {order["order-id"]: order["fields"] for order in metadata["sort-orders"]},
        "default-sort-order-id": metadata["default-sort-order-id"],
        "distribution-mode": metadata["properties"].get("write.distribution-mode"),
        "specs": {spec["spec-id"]: spec["fields"] for spec in metadata["partition-specs"]},
    }
