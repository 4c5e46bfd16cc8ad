"""The ways from rows to output weights, each with its costs. They know no config and no state folder."""
