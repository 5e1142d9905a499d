"""Reports that an approver can decide from: self-contained HTML, and a Markdown model card."""
