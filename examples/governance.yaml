rules:
  - tool: security_scan
    action: allow
    grants: {ScanPassed: result.passed}
  - id: deploys
    tool: deploy
    action: allow
    requires: ScanPassed & BoardApproved
approvable: [BoardApproved]
