"""The attrbank command line: parse, call the library, print."""
