"""report.html, the one page that tells how a run went."""
