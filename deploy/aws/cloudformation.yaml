AWSTemplateFormatVersion: "2010-09-09"
Description: What Rabbet needs in an AWS account - its own role, a role for nodes, and the interruption queue.

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster, which must exist.
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9_-]*"
    # IAM role names, which are built from it, end at 64 characters.
    MaxLength: 47
  OidcProvider:
    Type: String
    Default: ""
    Description: >-
      For IRSA, the cluster's OIDC issuer without https://. Leave it empty to use EKS Pod Identity,
      whose agent add-on must then be installed.
    AllowedPattern: "([a-z0-9.-]+/[A-Za-z0-9/_-]+)?"
  Namespace:
    Type: String
    Default: kube-system
    Description: Where Rabbet is installed.
  ServiceAccount:
    Type: String
    Default: rabbet-provisioner
    Description: The provisioner's service account. No other program of Rabbet's calls AWS.
  NodeAccess:
    Type: String
    Default: EC2_LINUX
    AllowedValues: [EC2_LINUX, EC2_WINDOWS, None]
    Description: >-
      The kind of EKS access entry that lets nodes join. It needs the cluster's authentication mode to be API or
      API_AND_CONFIG_MAP. With None, map the node role in aws-auth yourself.
  OtherNodeRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Roles that your EC2NodeClasses use besides this stack's, such as Karpenter's node role.
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    ConstraintDescription: must be role ARNs, separated by commas
  QueueName:
    Type: String
    Default: ""
    Description: The interruption queue's name. The cluster's name when empty, which is also what Karpenter's stack uses.
    AllowedPattern: "[A-Za-z0-9_-]{0,80}"
    ConstraintDescription: must be a queue's name, not its URL or ARN
  CreateQueue:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: With false, the queue and the EventBridge rules that feed it exist already, as beside Karpenter's stack.

Conditions:
  UsesPodIdentity: !Equals [!Ref OidcProvider, ""]
  CreatesAccessEntry: !Not [!Equals [!Ref NodeAccess, None]]
  HasOtherNodeRoles: !Not [!Equals [!Join ["", !Ref OtherNodeRoleArns], ""]]
  HasQueueName: !Not [!Equals [!Ref QueueName, ""]]
  CreatesQueue: !Equals [!Ref CreateQueue, "true"]

Resources:
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub RabbetNode-${ClusterName}
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: !Sub ec2.${AWS::URLSuffix}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore

  NodeAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: CreatesAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeRole.Arn
      Type: !Ref NodeAccess

  ControllerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub RabbetController-${ClusterName}
      # Policies whose condition keys hold a parameter are JSON text, because !Sub cannot write a YAML key.
      AssumeRolePolicyDocument: !If
        - UsesPodIdentity
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal:
                Service: pods.eks.amazonaws.com
              Action: [sts:AssumeRole, sts:TagSession]
        - !Sub |
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Effect": "Allow",
                "Principal": {"Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcProvider}"},
                "Action": "sts:AssumeRoleWithWebIdentity",
                "Condition": {
                  "StringEquals": {
                    "${OidcProvider}:aud": "sts.amazonaws.com",
                    "${OidcProvider}:sub": "system:serviceaccount:${Namespace}:${ServiceAccount}"
                  }
                }
              }
            ]
          }

  ControllerPodIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Condition: UsesPodIdentity
    Properties:
      ClusterName: !Ref ClusterName
      Namespace: !Ref Namespace
      ServiceAccount: !Ref ServiceAccount
      RoleArn: !GetAtt ControllerRole.Arn

  # These two have the statements of controller-policy.json, which with long names would overfill one managed policy.
  InstancesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref ControllerRole]
      PolicyDocument: !Sub
        - |
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "ReadTheRegion",
                "Effect": "Allow",
                "Action": [
                  "ec2:DescribeCapacityReservations",
                  "ec2:DescribeImages",
                  "ec2:DescribeInstanceStatus",
                  "ec2:DescribeInstanceTypeOfferings",
                  "ec2:DescribeInstanceTypes",
                  "ec2:DescribeInstances",
                  "ec2:DescribeLaunchTemplates",
                  "ec2:DescribePlacementGroups",
                  "ec2:DescribeSecurityGroups",
                  "ec2:DescribeSpotInstanceRequests",
                  "ec2:DescribeSpotPriceHistory",
                  "ec2:DescribeSubnets"
                ],
                "Resource": "*",
                "Condition": {
                  "StringEquals": {
                    "aws:RequestedRegion": "${AWS::Region}"
                  }
                }
              },
              {
                "Sid": "ReadPricesAndProfileNames",
                "Effect": "Allow",
                "Action": [
                  "pricing:GetProducts",
                  "iam:ListInstanceProfiles"
                ],
                "Resource": "*"
              },
              {
                "Sid": "ReadPublicImageIds",
                "Effect": "Allow",
                "Action": "ssm:GetParameter",
                "Resource": "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*"
              },
              {
                "Sid": "ReadTheCluster",
                "Effect": "Allow",
                "Action": "eks:DescribeCluster",
                "Resource": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
              },
              {
                "Sid": "ReadZonalShifts",
                "Effect": "Allow",
                "Action": "arc-zonal-shift:GetManagedResource",
                "Resource": "*",
                "Condition": {
                  "StringEquals": {
                    "arc-zonal-shift:ResourceIdentifier": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
                  }
                }
              },
              {
                "Sid": "LaunchFromAnyImageAndNetwork",
                "Effect": "Allow",
                "Action": [
                  "ec2:CreateFleet",
                  "ec2:RunInstances"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}::image/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*"
                ]
              },
              {
                "Sid": "LaunchFromOwnTemplates",
                "Effect": "Allow",
                "Action": [
                  "ec2:CreateFleet",
                  "ec2:RunInstances"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"
                  },
                  "StringLike": {
                    "aws:ResourceTag/karpenter.sh/nodepool": "*"
                  }
                }
              },
              {
                "Sid": "CreateOnlyWithOwnershipTags",
                "Effect": "Allow",
                "Action": [
                  "ec2:CreateFleet",
                  "ec2:RunInstances",
                  "ec2:CreateLaunchTemplate"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}"
                  },
                  "StringLike": {
                    "aws:RequestTag/karpenter.sh/nodepool": "*"
                  }
                }
              },
              {
                "Sid": "TagWhileCreating",
                "Effect": "Allow",
                "Action": "ec2:CreateTags",
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                    "ec2:CreateAction": [
                      "CreateFleet",
                      "RunInstances",
                      "CreateLaunchTemplate"
                    ]
                  },
                  "StringLike": {
                    "aws:RequestTag/karpenter.sh/nodepool": "*"
                  }
                }
              },
              {
                "Sid": "NameOwnInstances",
                "Effect": "Allow",
                "Action": "ec2:CreateTags",
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"
                  },
                  "StringLike": {
                    "aws:ResourceTag/karpenter.sh/nodepool": "*"
                  },
                  "StringEqualsIfExists": {
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}"
                  },
                  "ForAllValues:StringEquals": {
                    "aws:TagKeys": [
                      "Name",
                      "karpenter.sh/nodeclaim",
                      "eks:eks-cluster-name"
                    ]
                  }
                }
              },
              {
                "Sid": "RemoveOnlyWhatIsOwned",
                "Effect": "Allow",
                "Action": [
                  "ec2:TerminateInstances",
                  "ec2:DeleteLaunchTemplate"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"
                  },
                  "StringLike": {
                    "aws:ResourceTag/karpenter.sh/nodepool": "*"
                  }
                }
              },
              {
                "Sid": "ConsumeInterruptions",
                "Effect": "Allow",
                "Action": [
                  "sqs:GetQueueUrl",
                  "sqs:ReceiveMessage",
                  "sqs:DeleteMessage"
                ],
                "Resource": "arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${Queue}"
              }
            ]
          }
        - Queue: !If [HasQueueName, !Ref QueueName, !Ref ClusterName]

  InstanceProfilesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref ControllerRole]
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "GiveNodesTheirRole",
              "Effect": "Allow",
              "Action": "iam:PassRole",
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${NodeRole}",
              "Condition": {
                "StringEquals": {
                  "iam:PassedToService": [
                    "ec2.amazonaws.com",
                    "ec2.amazonaws.com.cn"
                  ]
                }
              }
            },
            {
              "Sid": "ReadProfiles",
              "Effect": "Allow",
              "Action": "iam:GetInstanceProfile",
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*"
            },
            {
              "Sid": "CreateProfilesWithOwnershipTags",
              "Effect": "Allow",
              "Action": "iam:CreateInstanceProfile",
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*",
              "Condition": {
                "StringEquals": {
                  "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                  "aws:RequestTag/topology.kubernetes.io/region": "${AWS::Region}",
                  "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}"
                },
                "StringLike": {
                  "aws:RequestTag/karpenter.k8s.aws/ec2nodeclass": "*"
                }
              }
            },
            {
              "Sid": "TagOwnProfiles",
              "Effect": "Allow",
              "Action": "iam:TagInstanceProfile",
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*",
              "Condition": {
                "StringEquals": {
                  "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                  "aws:RequestTag/topology.kubernetes.io/region": "${AWS::Region}",
                  "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                  "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned",
                  "aws:ResourceTag/topology.kubernetes.io/region": "${AWS::Region}"
                },
                "StringLike": {
                  "aws:RequestTag/karpenter.k8s.aws/ec2nodeclass": "*",
                  "aws:ResourceTag/karpenter.k8s.aws/ec2nodeclass": "*"
                }
              }
            },
            {
              "Sid": "ChangeOwnProfiles",
              "Effect": "Allow",
              "Action": [
                "iam:AddRoleToInstanceProfile",
                "iam:RemoveRoleFromInstanceProfile",
                "iam:DeleteInstanceProfile"
              ],
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*",
              "Condition": {
                "StringEquals": {
                  "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned",
                  "aws:ResourceTag/topology.kubernetes.io/region": "${AWS::Region}"
                },
                "StringLike": {
                  "aws:ResourceTag/karpenter.k8s.aws/ec2nodeclass": "*"
                }
              }
            }
          ]
        }

  OtherNodeRolesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasOtherNodeRoles
    Properties:
      Roles: [!Ref ControllerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: GiveNodesTheirRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !Ref OtherNodeRoleArns
            Condition:
              StringEquals:
                iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn]

  InterruptionQueue:
    Type: AWS::SQS::Queue
    Condition: CreatesQueue
    Properties:
      QueueName: !If [HasQueueName, !Ref QueueName, !Ref ClusterName]
      # A spot notice is worthless after two minutes.
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  InterruptionQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: CreatesQueue
    Properties:
      Queues: [!Ref InterruptionQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A message makes Rabbet drain a node, so only this stack's rules may send one.
          - Sid: OnlyOurRulesSend
            Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt InterruptionQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt NoticeRule.Arn
                  - !GetAtt StateChangeRule.Arn
                  - !GetAtt MaintenanceRule.Arn
          - Sid: OnlyOverTls
            Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt InterruptionQueue.Arn
            Condition:
              Bool:
                aws:SecureTransport: "false"

  NoticeRule:
    Type: AWS::Events::Rule
    Condition: CreatesQueue
    Properties:
      Description: EC2 is about to take an instance back, or may soon.
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

  StateChangeRule:
    Type: AWS::Events::Rule
    Condition: CreatesQueue
    Properties:
      Description: An instance is stopping or ending.
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

  MaintenanceRule:
    Type: AWS::Events::Rule
    Condition: CreatesQueue
    Properties:
      Description: AWS has scheduled work on an instance.
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

Outputs:
  ControllerRoleArn:
    Description: With IRSA, the value of the service account's eks.amazonaws.com/role-arn annotation.
    Value: !GetAtt ControllerRole.Arn
  NodeRoleName:
    Description: The value of spec.role in an EC2NodeClass.
    Value: !Ref NodeRole
  InterruptionQueueName:
    Description: The value of the provisioner's INTERRUPTION_QUEUE setting.
    Value: !If [HasQueueName, !Ref QueueName, !Ref ClusterName]
