"""The local web page on which a person looks at the samples of a run, and keeps or drops them."""
