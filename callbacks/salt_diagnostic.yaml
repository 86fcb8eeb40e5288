# Measures what one SALT update at the onset would do, and then acts as the frozen policy.
- callback: vla_robust.callbacks:UpdateDiagnostic
