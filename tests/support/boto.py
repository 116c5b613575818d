"""Makes boto3's calls for the tests: a JSON line in, a JSON line out."""

import json
import sys

import boto3
import botocore.config
import botocore.exceptions

endpoint, ca_file, access_key, secret_key = sys.argv[1:]
config = botocore.config.Config(
    signature_version="v4", request_checksum_calculation="when_required", retries={"max_attempts": 0}, proxies={}
)
session = boto3.Session(access_key, secret_key, region_name="us-east-1")
s3_config = config.merge(botocore.config.Config(signature_version="s3v4"))
s3 = session.client("s3", endpoint_url=endpoint, verify=ca_file, config=s3_config)
sqs = session.client("sqs", endpoint_url=endpoint, verify=ca_file, config=config)

for line in sys.stdin:
    method, arguments = json.loads(line)
    if "Body" in arguments:
        arguments["Body"] = arguments["Body"].encode("latin-1")
    try:
        reply = getattr(s3 if hasattr(s3, method) else sqs, method)(**arguments)
        if "Body" in reply:
            reply["Body"] = reply["Body"].read().decode("latin-1")
    except (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError) as error:
        reply = {"error": str(error)}
    print(json.dumps(reply, default=str), flush=True)
